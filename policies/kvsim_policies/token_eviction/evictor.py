"""One sequence's attention scores, and the blocks that each layer drops."""

import functools
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from kvsim_policies.token_eviction import choice
from kvsim_policies.token_eviction.cap import TokenCap
from kvsim_policies.token_eviction.choice import Floats

AGGREGATIONS = ("norm_sum", "sum", "adaptive_rkv")


class TokenEvictor:
    """For one sequence. After each forward pass call `observe`, then `evict`. Defaults are OpenVINO GenAI's.

    `start`, `recent` and `max` are tokens. `kvcrush` is a number of blocks, spared on top of `max`.
    """

    def __init__(
        self,
        prompt_tokens: int,
        *,
        block_size: int = 16,
        start: int = 32,
        recent: int = 128,
        max: int = 672,
        aggregation: str = "norm_sum",
        snapkv_window: int = 8,
        pooling: int = 7,
        kvcrush: int = 0,
        kvcrush_anchor: str = "random",
        rkv_mass: float = 0.9,
        rkv_window: int = 8,
        seed: int = 0,
    ) -> None:
        if aggregation not in AGGREGATIONS or kvcrush_anchor not in choice.ANCHORS:
            raise ValueError(f"aggregation must be one of {AGGREGATIONS}, and kvcrush_anchor one of {choice.ANCHORS}")
        if snapkv_window < 0 or min(pooling, rkv_window) < 1 or not 0 <= rkv_mass <= 1:
            raise ValueError("snapkv_window must be 0 or more, pooling and rkv_window 1 or more, and rkv_mass 0 to 1")
        self._cap = TokenCap(block_size, start, recent, max, kvcrush)
        self._prompt_tokens, self._start = prompt_tokens, start
        self._aggregation, self._window, self._pooling = aggregation, snapkv_window, pooling
        self._anchor, self._mass = kvcrush_anchor, rkv_mass
        self._rng = np.random.default_rng(seed)
        self._dropped_tokens = self._cached_tokens = self._layers = 0
        # [layers, cached tokens after the start area]
        self._sums: Floats | None = None
        self._ages: Floats = np.zeros((0, 0))
        self._latest: deque[Floats] = deque(maxlen=rkv_window)

    def observe(self, attention: Sequence[Any]) -> None:
        """Takes a step's attention weights: for each layer, an array or a tensor of [heads, queries, cached tokens]."""
        queries, tokens = np.shape(attention[0])[-2:]
        first_counted = self._prompt_tokens - self._window if self._window else 0
        counted = min(queries, self._dropped_tokens + tokens - first_counted)
        if counted > 0:
            self.observe_scores([_array(layer[:, -counted:]).mean(0).sum(0) for layer in attention], counted)

    def observe_scores(self, scores: Sequence[Any], queries: int = 1) -> None:
        """Takes what each cached token received from a step's counted queries, as [layers, cached tokens]."""
        received = np.array([_array(layer) for layer in scores])
        if received.ndim != 2 or received.shape[1] <= self._cached_tokens or self._layers not in (0, len(received)):
            raise ValueError(f"expected a row for each layer, longer than the {self._cached_tokens} tokens kept so far")
        if not np.isfinite(received).all():
            raise ValueError("the scores hold NaN or an infinity")
        self._layers, self._cached_tokens = received.shape
        received = received[:, self._start :]
        tracked = received.shape[1]
        ages = np.tile(np.arange(tracked, 0, -1.0), (self._layers, 1))
        sums = self._pooled(received)
        if self._sums is None:
            ages = np.minimum(ages, queries) if self._window else ages
        else:
            old = self._sums.shape[1]
            sums[:, :old] += self._sums
            ages[:, :old] = self._ages + tracked - old
        self._sums, self._ages = sums, ages
        self._latest.append(received)

    def evict(self, keys: Sequence[Any] | None = None) -> list[list[int]]:
        """The blocks that each layer must now drop from its table; all layers drop equally many, and none in prefill.

        Adaptive R-KV needs `keys`: for each layer, [heads, cached tokens, head size].
        """
        cap, size = self._cap, self._cap.block_size
        in_prefill = self._dropped_tokens + self._cached_tokens <= self._prompt_tokens
        if self._sums is None or in_prefill or not cap.excess(self._cached_tokens):
            return [[] for _ in range(self._layers)]
        area = (self._cached_tokens // size - cap.recent_blocks - cap.start_blocks) * size
        rkv = self._aggregation == "adaptive_rkv"
        victims = self._by_rkv(area, keys) if rkv else self._by_sums(self._sums, area)
        kept = np.array([~np.isin(np.arange(self._sums.shape[1]) // size, blocks) for blocks in victims])
        self._sums, self._ages = (values[kept].reshape(self._layers, -1) for values in (self._sums, self._ages))
        self._latest.clear()
        self._dropped_tokens += len(victims[0]) * size
        self._cached_tokens -= len(victims[0]) * size
        return [[cap.start_blocks + block for block in blocks] for blocks in victims]

    def _by_sums(self, sums: Floats, area: int) -> list[list[int]]:
        scores = sums / self._ages if self._aggregation == "norm_sum" else sums
        excess, budget = self._cap.excess(self._cached_tokens), self._cap.spared_blocks
        return [
            choice.kvcrush(choice.lowest(scored.sum(1), excess), raw, budget, self._anchor, self._rng)
            for scored, raw in zip(self._in_blocks(scores, area), self._in_blocks(sums, area), strict=True)
        ]

    def _by_rkv(self, area: int, keys: Sequence[Any] | None) -> list[list[int]]:
        if keys is None or len(keys) != self._layers:
            raise ValueError("adaptive_rkv needs the keys of each layer: call evict(keys)")
        total = np.zeros_like(self._ages)
        for received in self._latest:
            total[:, : received.shape[1]] += received
        cap = self._cap
        places = cap.most_blocks - cap.start_blocks - cap.recent_blocks
        victims = []
        for scores, layer_keys in zip(self._in_blocks(self._pooled(total), area), keys, strict=True):
            evictable = _array(layer_keys[:, self._start : self._start + area])
            diversity = functools.partial(choice.key_diversity, evictable, cap.block_size)
            victims.append(choice.adaptive_rkv(scores.sum(1), places, self._mass, diversity))
        return victims

    def _in_blocks(self, values: Floats, area: int) -> Floats:
        return values[:, :area].reshape(self._layers, -1, self._cap.block_size)

    def _pooled(self, values: Floats) -> Floats:
        """Each entry becomes the largest of itself and those just after it."""
        pooled = values.copy()
        for shift in range(1, self._pooling):
            pooled[:, :-shift] = np.maximum(pooled[:, :-shift], values[:, shift:])
        return pooled


def _array(values: Any) -> Floats:
    """Torch's tensors may be on a GPU, or in a type that NumPy lacks."""
    return np.asarray(values.detach().cpu().double() if hasattr(values, "detach") else values, np.float64)
