"""A block's utility: its recency + alpha x its efficiency, both min-max scaled over the idle blocks. Compiled.

A run has one recency, and efficiency rises with depth, so utility rises along a run.
"""

from collections.abc import Callable
from typing import Any

from mypy_extensions import i64

from kvsim_policies.run import Candidates, Run


class Utility:
    def __init__(self, alpha: float, efficiency: Callable[[int], float]) -> None:
        self._alpha = alpha
        self._efficiency = efficiency
        self._efficiencies: list[float] = []
        self._oldest: i64 = 0
        self._newest: i64 = 0
        self._deepest: i64 = 0
        self._shallowest: Run | None = None
        self._per_step = 0.0
        self._least = 0.0
        self._per_efficiency = 0.0

    def of(self, step: i64, position: i64) -> float:
        recency = float(step - self._oldest) * self._per_step
        return recency + (self._efficiencies[position] - self._least) * self._per_efficiency

    def scale(self, candidates: Any) -> None:
        """Sets the min-max scales. They hold for all victims of one eviction."""
        runs = listed(candidates)
        shallowest = runs[0]
        oldest: i64 = shallowest.step
        lo: i64 = shallowest.lo
        newest, hi = oldest, lo
        for run in runs:
            step = i64(run.step)
            oldest, newest, hi = min(oldest, step), max(newest, step), max(hi, i64(run.hi))
            if i64(run.lo) <= lo:  # of several the last, which is likely to be new and to stay
                shallowest, lo = run, run.lo
        while len(self._efficiencies) < hi:
            self._efficiencies.append(self._efficiency(len(self._efficiencies)))
        self._oldest, self._newest, self._deepest, self._shallowest = oldest, newest, hi, shallowest
        self._per_step = 1 / (newest - oldest) if newest > oldest else 0.0
        self._least = self._efficiencies[lo]
        spread = self._efficiencies[hi - 1] - self._least
        self._per_efficiency = self._alpha / spread if spread > 0 else 0.0

    def rests_on(self, run: Run, end: i64) -> bool:
        """Whether the scales may change when a run loses its blocks before `end`."""
        if run is self._shallowest:
            return True
        return end == run.hi and (end == self._deepest or run.step == self._oldest or run.step == self._newest)

    def lowest_tail(self, candidates: Any, leaves: bool) -> Run:
        """The run whose last block has the lowest utility; on a tie the deeper, then the older copy."""
        runs = listed(candidates)
        best = runs[0]
        lowest = 1e300
        for run in runs:
            if run.is_leaf or not leaves:
                utility = self.of(run.step, run.hi - 1)
                if utility < lowest or (utility == lowest and (-run.hi, run.born) < (-best.hi, best.born)):
                    best, lowest = run, utility
        return best


def listed(candidates: Any) -> list[Run]:
    return candidates._runs if isinstance(candidates, Candidates) else list(candidates)
