"""The time of one engine step, from what is in the batch. Compiled.

Whole picoseconds make a stretch of decode steps an exact arithmetic series, so a jump and single steps agree.
"""

from __future__ import annotations

from typing import Final

from mypy_extensions import i64, mypyc_attr

PS_PER_NS: Final = 1000
PS_PER_S: Final = 1e12


class Curve:
    """Straight lines through points; flat before the first, and continuing the last line after the last."""

    def __init__(self, xs: list[int], ys: list[float]) -> None:
        self._xs = xs
        self._ys = ys
        self._latest_x = xs[0]
        self._latest_y = ys[0]

    def at(self, x: int) -> float:
        if x != self._latest_x:  # successive steps are often of one size
            self._latest_x, self._latest_y = x, self._interpolate(x)
        return self._latest_y

    def _interpolate(self, x: int) -> float:
        xs, ys = self._xs, self._ys
        if x <= xs[0] or len(xs) == 1:
            return ys[0]
        lo, hi = 0, len(xs) - 1
        while hi - lo > 1:
            middle = (lo + hi) >> 1
            if xs[middle] < x:
                lo = middle
            else:
                hi = middle
        return ys[lo] + (ys[hi] - ys[lo]) * float(x - xs[lo]) / float(xs[hi] - xs[lo])


def times(count: int, duration_ps: int) -> int:
    """The product. With a factor above 2^30, compiled code would use big integers: slow, and fatal on Ctrl-C."""
    return (count * (duration_ps >> 29) << 29) + count * (duration_ps & (1 << 29) - 1)


def constant(value: float) -> Curve:
    return Curve([0], [value])


class StepCost:
    """All curves give seconds for the whole model."""

    def __init__(
        self,
        dense: Curve,  # by tokens in the step: weights, norms, slot mapping
        sampling: Curve,  # by sequences that emit a token: the output head and what follows it
        decode: Curve,  # by decoding sequences: their attention, less what their contexts add
        context_s: float,  # what each token of a decoding sequence's context adds
        chunk: Curve,  # by a prefill chunk's tokens: attention within the chunk
        prefix: Curve,  # by a prefill chunk's tokens: what each token before the chunk adds
        window_tokens: int = 0,
        window_share: float = 0.0,  # of what a decode reads, the part that is read only within the window
        prefill_window_share: float = 0.0,  # the same, of a prefill's attention FLOPs
    ) -> None:
        self.dense = dense
        self.sampling = sampling
        self.decode = decode
        self.chunk = chunk
        self.prefix = prefix
        self.window_tokens: i64 = window_tokens
        self.prefill_window_share = prefill_window_share
        self.full_context_ps = round(context_s * (1 - window_share) * PS_PER_S)
        self.window_context_ps = round(context_s * window_share * PS_PER_S)

    def prefill_s(self, before: int, tokens: int) -> float:
        seconds = self.chunk.at(tokens) + self.prefix.at(tokens) * before
        window = self.window_tokens
        if window:
            pairs = attention_pairs(before + tokens, 0) - attention_pairs(before, 0)
            in_window = attention_pairs(before + tokens, window) - attention_pairs(before, window)
            seconds *= 1 - self.prefill_window_share * (1 - in_window / pairs)
        return seconds


def fixed_step(seconds: float) -> StepCost:
    zero = constant(0.0)
    return StepCost(constant(seconds), zero, zero, 0.0, zero, zero)


def attention_pairs(tokens: int, window: int) -> int:
    """The (query, key) pairs of causal attention; a window of 0 is none."""
    if window == 0 or tokens <= window:
        return tokens * (tokens + 1) // 2
    return window * (window + 1) // 2 + (tokens - window) * window


@mypyc_attr(acyclic=True, free_list_len=1)
class Batch:
    """Adds up one step's work."""

    def __init__(self, cost: StepCost) -> None:
        self._cost = cost
        self.tokens: i64 = 0
        self.sequences: i64 = 0
        self.even_steps: i64 = 1 << 40  # for this many steps of the same decodes, each is longer by `growth_ps`
        self._emitting: i64 = 0
        self._decoding: i64 = 0
        self._context_tokens: i64 = 0
        self._window_tokens: i64 = 0
        self._inside_window: i64 = 0
        self._prefill_s = 0.0

    def add(self, before: i64, tokens: i64, emits: bool, sequences: i64 = 1) -> None:
        """Adds sequences that each compute `tokens` on top of the KV of `before`. A count of -1 takes one out again."""
        if tokens == 1:
            self.add_decode(before, 1, 1 if emits else 0, sequences)
            return
        self.tokens += tokens * sequences
        self.sequences += sequences
        if emits:
            self._emitting += sequences
        self._prefill_s += self._cost.prefill_s(before, tokens) * float(sequences)

    def add_decode(self, before: i64, tokens: i64, sampled_tokens: i64, sequences: i64) -> None:
        """The same for decodes, which share one attention kernel. Verifying drafts reads a context once for all."""
        self.tokens += tokens * sequences
        self.sequences += sequences
        self._emitting += sampled_tokens * sequences
        self._decoding += sequences
        self._context_tokens += before * sequences
        if before < self._cost.window_tokens:
            self._window_tokens += before * sequences
            self._inside_window += sequences
            self.even_steps = min(self.even_steps, self._cost.window_tokens - before)
        else:
            self._window_tokens += self._cost.window_tokens * sequences

    def only_decodes(self) -> bool:
        return self._decoding == self.sequences

    def duration_ps(self) -> int:
        cost = self._cost
        seconds = cost.dense.at(self.tokens) + self._prefill_s
        if self._emitting:
            seconds += cost.sampling.at(self._emitting)
        if self._decoding:
            seconds += cost.decode.at(self._decoding)
        contexts_ps = self._context_tokens * cost.full_context_ps + self._window_tokens * cost.window_context_ps
        return max(int(seconds * PS_PER_S + 0.5), PS_PER_NS) + contexts_ps

    def growth_ps(self) -> int:
        """How much longer this batch of decodes takes at its next step."""
        return self._decoding * self._cost.full_context_ps + self._inside_window * self._cost.window_context_ps


class HostCost:
    """The host's times for one model. `Host` says what each is."""

    def __init__(
        self,
        *,
        request_ns: i64,
        prompt_token_ns: i64,
        streamed_token_ns: i64,
        plan_ns: i64,
        plan_sequence_ns: i64,
        graph_tokens: i64,
        graph_ns: i64,
        piecewise_ns: i64,
        eager_ns: i64,
    ) -> None:
        self._request_ns = request_ns
        self._prompt_token_ns = prompt_token_ns
        self._streamed_token_ns = streamed_token_ns
        self._plan_ns = plan_ns
        self._plan_sequence_ns = plan_sequence_ns
        self._graph_tokens = graph_tokens
        self._graph_ns = graph_ns
        self._piecewise_ns = piecewise_ns
        self._eager_ns = eager_ns

    def front_end_ns(self, prompt_tokens: i64, streams: i64) -> i64:
        """A request's way in and a token's way out, where it waits for a token of each stream."""
        return self._request_ns + prompt_tokens * self._prompt_token_ns + streams * self._streamed_token_ns

    def plan_ns(self, batch: Batch) -> i64:
        return self._plan_ns + batch.sequences * self._plan_sequence_ns

    def launch_ns(self, batch: Batch) -> i64:
        if batch.tokens > self._graph_tokens:
            return self._eager_ns
        return self._graph_ns if batch.only_decodes() else self._piecewise_ns


def recompute_ns(cost: StepCost, before: int, tokens: int, chunk_tokens: int) -> int:
    """What computing these tokens adds to the step of the one token that a request must compute in any case."""
    alone = Batch(cost)
    alone.add(before + tokens, 1, True)
    total_ps, end = -alone.duration_ps(), before + tokens + 1
    # A chunk's time is linear in its place, so a middle one speaks for many.
    stride = max(tokens // chunk_tokens // 32, 1)
    while before < end:
        batch, chunk = Batch(cost), min(end - before, chunk_tokens)
        count = stride if before + stride * chunk < end else 1
        batch.add(before + (count - 1) * chunk // 2, chunk, before + chunk == end)
        total_ps += times(count, batch.duration_ps())
        before += count * chunk
    return max(total_ps, 0) // PS_PER_NS
