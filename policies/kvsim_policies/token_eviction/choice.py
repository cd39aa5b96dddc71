"""Which blocks of the evictable area go. Blocks are counted from the area's start; a tie takes the lower."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
ANCHORS = ("random", "zeros", "ones", "alternating", "mean")


def lowest(block_scores: Floats, count: int) -> list[int]:
    return sorted(np.argsort(block_scores, kind="stable")[:count].tolist())


def kvcrush(victims: list[int], sums: Floats, budget: int, anchor: str, rng: np.random.Generator) -> list[int]:
    """The victims that are left when `budget` of them, as unlike as can be, are spared. `sums` is [blocks, tokens]."""
    if not 0 < budget <= len(victims):
        return victims
    marks = np.zeros(sums.size, bool)
    marks[np.argsort(-sums, axis=None, kind="stable")[: sums.size // 2]] = True
    by_block = marks.reshape(sums.shape)
    blocks, size = sums.shape
    anchors: dict[str, Callable[[], object]] = {
        "random": lambda: rng.random(size) < 0.5,
        "zeros": lambda: False,
        "ones": lambda: True,
        "alternating": lambda: np.arange(size) % 2 == 1,
        "mean": lambda: 2 * by_block.sum(0) > blocks,
    }
    distances = (by_block != anchors[anchor]()).sum(1)
    spared = sorted(victims, key=lambda block: distances[block])[:: len(victims) // budget][:budget]
    return [block for block in victims if block not in spared]


def adaptive_rkv(block_scores: Floats, places: int, mass: float, diversity: Callable[[list[int]], Floats]) -> list[int]:
    """Keeps the best blocks until they hold `mass` of the attention, then fills the places with the most diverse."""
    order = np.argsort(-block_scores, kind="stable")
    before = np.cumsum(block_scores[order]) - block_scores[order]
    kept = min(int((before < mass * block_scores.sum()).sum()), places)
    others = sorted(order[kept:].tolist())
    return others if kept == places else [others[i] for i in lowest(diversity(others), len(order) - places)]


def key_diversity(keys: Floats, block_size: int, blocks: list[int]) -> Floats:
    """How unlike each of these blocks is to them all. `keys` is [heads, evictable tokens, head size]."""
    units = keys / np.maximum(np.linalg.norm(keys, axis=2, keepdims=True), 1e-12)
    tokens = keys.shape[1]
    total = np.zeros((tokens, tokens))
    for head in units:
        similar = head @ head.T
        np.fill_diagonal(similar, 0)
        total += np.where(similar < similar.mean(1, keepdims=True), 0, similar)
    by_block = total.reshape(-1, block_size, tokens // block_size, block_size).sum(1).mean(2) / len(keys)
    return np.asarray(-by_block[np.ix_(blocks, blocks)].mean(1))
