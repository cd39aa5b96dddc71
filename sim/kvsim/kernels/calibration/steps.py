"""Times whole steps of one model shape, fits the step-time curves, and tests them on batches left out of the fit."""

import math
import random
import statistics
from collections.abc import Sequence

from kvsim.costs.model import Model
from kvsim.costs.profile import Chunk, HeldOut, Points, StepCurves, StepFit
from kvsim.costs.step import PS_PER_S, Batch
from kvsim.kernels.calibration.bench import Bench
from kvsim.kernels.calibration.fitting import fit_error
from kvsim.kernels.transformer import Transformer
from kvsim_base.errors import InputError

_LAYERS = 3  # enough that no layer's weights or KV stay in the GPU's cache until its next turn


def check_measurable(model: Model, tp: int) -> None:
    model.check_parallelism(tp)
    size = model.attention.head_size
    if (
        model.experts
        or model.mamba_layers
        or model.sliding_layers
        or not model.attention.kv_heads
        or size not in (32, 64, 128)
    ):
        raise InputError(
            f"steps can be timed only for dense models with full attention and heads of 32, 64 or 128, not {model}; "
            "leave --model out, and its times will be extrapolated"
        )


def fit_steps(bench: Bench, model: Model, tp: int) -> StepFit:
    timer = _StepTimer(bench, model, tp)
    timer.verify()
    curves = timer.fit()
    cost = curves.cost(model)
    held_out = []
    for batch in timer.held_out_batches():
        predicted = Batch(cost)
        for cached, tokens in batch:
            predicted.add(cached, tokens, True)
        measured_s = timer.layers_s("held out", batch) + timer.sampling_s(len(batch))
        held_out.append(HeldOut(batch, measured_s, predicted.duration_ps() / PS_PER_S))
    error = fit_error([case.predicted_s for case in held_out], [case.measured_s for case in held_out])
    config = {
        "num_hidden_layers": model.full_layers,
        "hidden_size": model.hidden_size,
        "num_attention_heads": model.attention.heads,
        "num_key_value_heads": model.attention.kv_heads,
        "head_dim": model.attention.head_size,
        "intermediate_size": model.mlp_weights // (3 * model.mlp_layers * model.hidden_size),
        "vocab_size": model.vocabulary,
    }
    return StepFit(model.name, config, tp, _LAYERS, curves, held_out, error)


class _StepTimer:
    def __init__(self, bench: Bench, model: Model, tp: int) -> None:
        self._bench = bench
        self._label = f"{model} tp{tp}"
        self._scale = model.full_layers / _LAYERS
        self._most_tokens, self._most_sequences, self._slots = bench.size((8192, 256, 1 << 19), (256, 16, 1 << 12))
        self._net = Transformer(model, tp, _LAYERS, self._slots, bench.device)
        self._hidden = self._net.random(self._most_tokens, model.hidden_size)

    def verify(self) -> None:
        """A prompt in two chunks and a decode must end as it does in one piece, with torch's own operations."""
        tokens = self._bench.size(1400, 200)
        prompt, cut = self._hidden[:tokens], tokens * 3 // 4
        whole = self._net.step([(0, tokens)], prompt, plain=True)().float()
        self._net.layers[0].kv[:tokens] = 0
        chunks = [(0, cut), (cut, tokens - 1 - cut), (tokens - 1, 1)]
        for cached, count in chunks:
            part, expected = (
                self._net.step([(cached, count)], prompt[cached : cached + count])(),
                whole[cached:][:count],
            )
            self._bench.verify("the transformer step", bool((part - expected).norm() < 0.03 * expected.norm()))

    def layers_s(self, kind: str, batch: Sequence[Chunk], attention: bool = True) -> float:
        tokens, cached = sum(count for _, count in batch), sum(before for before, _ in batch)
        step = self._net.step(batch, self._hidden[:tokens], attention)
        shape = {"sequences": len(batch), "tokens": tokens, "cached_tokens": cached}
        return self._scale * self._bench.device_s(f"step {kind}", step, model=self._label, **shape)

    def sampling_s(self, rows: int) -> float:
        hidden = self._hidden[:rows]
        return self._bench.device_s("step sampling", lambda: self._net.sample(hidden), model=self._label, rows=rows)

    def fit(self) -> StepCurves:
        """Attention's cost is what it adds to a whole step: alone, it would find its KV in the GPU's cache."""
        coarse = self._bench.quick or not self._bench.on_gpu
        per_doubling = 1 if coarse else 2
        # Matrix kernels work in tiles, so time climbs in stairs: measure both sides of each stair.
        stairs = [] if coarse else [n + past for n in (64, *range(128, 2048, 128)) for past in (0, 1)]
        chunks = _sizes(2, self._most_tokens, per_doubling)
        sizes = sorted({1, *chunks, *stairs})
        dense = Points(sizes, [self.layers_s("dense", [(0, n)], attention=False) for n in sizes])
        dense_s = dense.curve().at

        prefix_tokens = self._slots // 16
        fresh = [self.layers_s("prefill", [(0, n)]) for n in chunks]
        cached = [self.layers_s("prefill", [(prefix_tokens, n)]) for n in chunks]

        counts = _sizes(1, self._most_sequences, 1)
        decodes = [(n, total // n - 1) for n in counts for total in (self._slots // 16, self._slots // 2)]
        seconds = [self.layers_s("decode", [(context, 1)] * n) for n, context in decodes]
        slopes = [
            (long - short) / (self._slots * 7 // 16) for short, long in zip(seconds[::2], seconds[1::2], strict=True)
        ]
        context_s = max(statistics.median(slopes), 0.0)
        rest = [s - dense_s(n) - n * context * context_s for (n, context), s in zip(decodes, seconds, strict=True)][::2]

        rows = _sizes(1, self._most_sequences, per_doubling)
        return StepCurves(
            dense=dense,
            sampling=Points(rows, [self.sampling_s(n) for n in rows]),
            decode=Points(counts, [max(s, 0.0) for s in rest]),
            context_s=context_s,
            chunk=Points(chunks, [max(s - dense_s(n), 0.0) for n, s in zip(chunks, fresh, strict=True)]),
            prefix=Points(chunks, [max(b - a, 0.0) / prefix_tokens for a, b in zip(fresh, cached, strict=True)]),
        )

    def held_out_batches(self) -> list[list[Chunk]]:
        """Prefills, decodes with uneven contexts, and both mixed, of random sizes."""
        rng = random.Random(0)

        def between(least: int, most: int) -> int:
            return round(math.exp(rng.uniform(math.log(least), math.log(most))))

        def prefills() -> list[Chunk]:
            count = rng.choice([1, 1, 2, 3])
            most = (self._most_tokens - self._most_sequences) // count
            return [(rng.choice([0, 1, 1]) * between(64, self._slots // 8), between(16, most)) for _ in range(count)]

        def decodes() -> list[Chunk]:
            count = between(1, self._most_sequences - 3)
            longest = between(64, min(self._slots // (2 * count), self._slots // 4))
            return [(rng.randint(longest // 8, longest), 1) for _ in range(count)]

        rounds = 3 if self._bench.quick else 15
        return [batch for _ in range(rounds) for batch in (prefills(), decodes(), decodes() + prefills())]


def _sizes(least: int, most: int, per_doubling: int) -> list[int]:
    doublings = [1 << power for power in range(least.bit_length() - 1, most.bit_length())]
    halfway = [size * 3 // 2 for size in doublings[:-1]] if per_doubling == 2 else []
    return sorted({*doublings, *halfway})
