"""Finds the blocks of lowest recency + alpha x efficiency without visiting each block. Compiled.

A run has one recency, and efficiency rises with depth, so utility rises along a run.
"""

from collections.abc import Callable
from typing import Any

from mypy_extensions import i64

from kvsim_policies.run import Candidates, Run


class _Head:
    """The next block that a run would give up."""

    def __init__(self, run: Run, utility: float) -> None:
        self.run = run
        self.position: i64 = run.lo
        self.utility = utility


class Utility:
    def __init__(self, alpha: float, efficiency: Callable[[int], float]) -> None:
        self._alpha = alpha
        self._efficiency = efficiency
        self._efficiencies: list[float] = []
        self._oldest: i64 = 0
        self._per_step = 0.0
        self._least = 0.0
        self._per_efficiency = 0.0
        self._spacing = 1e-3  # about how far apart the lowest utilities have lain

    def scale(self, candidates: Any) -> None:
        """Sets the min-max scales. They hold for all victims of one eviction."""
        runs = _listed(candidates)
        oldest: i64 = runs[0].step
        lo: i64 = runs[0].lo
        newest, hi = oldest, lo
        for run in runs:
            step = i64(run.step)
            oldest, newest = min(oldest, step), max(newest, step)
            lo, hi = min(lo, i64(run.lo)), max(hi, i64(run.hi))
        while len(self._efficiencies) < hi:
            self._efficiencies.append(self._efficiency(len(self._efficiencies)))
        self._oldest = oldest
        self._per_step = 1 / (newest - oldest) if newest > oldest else 0.0
        self._least = self._efficiencies[lo]
        spread = self._efficiencies[hi - 1] - self._least
        self._per_efficiency = self._alpha / spread if spread > 0 else 0.0

    def lowest_tail(self, candidates: Any, leaves: bool) -> Run:
        """The run whose last block has the lowest utility; on a tie the deeper, then the older copy."""
        runs = _listed(candidates)
        best = runs[0]
        lowest = 1e300
        for run in runs:
            if run.is_leaf or not leaves:
                utility = self._of(run, run.hi - 1)
                if utility < lowest or (utility == lowest and (-run.hi, run.born) < (-best.hi, best.born)):
                    best, lowest = run, utility
        return best

    def lowest_heads(self, candidates: Any, blocks: int) -> list[tuple[Run, int]]:
        """The `blocks` lowest blocks, as counts from the heads of runs."""
        runs = _listed(candidates)
        least = 1e300
        for run in runs:
            least = min(least, self._of(run, run.lo))
        # Ordering all runs is what costs. Guess how high the victims reach, and order only those below.
        while (victims := self._lowest_below(runs, blocks, least + blocks * self._spacing)) is None:
            self._spacing *= 2
        self._spacing = max(0.95 * self._spacing, 1e-12)
        return [(head.run, head.position - head.run.lo) for head in victims]

    def _lowest_below(self, runs: list[Run], blocks: int, bound: float) -> list[_Head] | None:
        heap: list[_Head] = []
        for run in runs:
            utility = self._of(run, run.lo)
            if utility <= bound:
                heap.append(_Head(run, utility))
        for slot in range(len(heap) // 2 - 1, -1, -1):
            _sink(heap, slot)
        victims: list[_Head] = []
        for _ in range(blocks):
            head = heap[0]
            if head.utility > bound:
                return None
            if head.position == head.run.lo:
                victims.append(head)
            head.position += 1
            head.utility = self._of(head.run, head.position) if head.position < head.run.hi else 1e300
            _sink(heap, 0)
        return victims

    def _of(self, run: Run, position: i64) -> float:
        recency = float(i64(run.step) - self._oldest) * self._per_step
        return recency + (self._efficiencies[position] - self._least) * self._per_efficiency


def _listed(candidates: Any) -> list[Run]:
    return candidates._runs if isinstance(candidates, Candidates) else list(candidates)


def _lower(a: _Head, b: _Head) -> bool:
    """On a tie the less efficient block goes, as in the published example; then the older copy."""
    if a.utility != b.utility:
        return a.utility < b.utility
    return a.position < b.position if a.position != b.position else a.run.born < b.run.born


def _sink(heap: list[_Head], slot: i64) -> None:
    head = heap[slot]
    while (child := 2 * slot + 1) < len(heap):
        if child + 1 < len(heap) and _lower(heap[child + 1], heap[child]):
            child += 1
        if not _lower(heap[child], head):
            break
        heap[slot] = heap[child]
        slot = child
    heap[slot] = head
