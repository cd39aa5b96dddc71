"""A block's utility: its recency + alpha x its efficiency, both min-max scaled over the idle blocks. Compiled.

A run has one recency, and efficiency rises with depth, so utility rises along a run.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mypy_extensions import i64

from kvsim_policies.run import Candidates, Run


class Extent:
    """The steps and the positions that some runs span."""

    def __init__(self, runs: list[Run]) -> None:
        oldest: i64 = runs[0].step if runs else 0
        lo: i64 = runs[0].lo if runs else 0
        newest, hi = oldest, lo
        shallowest: i64 = 0
        for slot in range(i64(len(runs))):
            run = runs[slot]
            step = i64(run.step)
            oldest, newest, hi = min(oldest, step), max(newest, step), max(hi, i64(run.hi))
            if i64(run.lo) <= lo:  # of several the last, which is likely to be new and to stay
                shallowest, lo = slot, run.lo
        self.oldest = oldest
        self.newest = newest
        self.lo = lo
        self.hi = hi
        self._shallowest = runs[shallowest] if runs else None

    def covers(self, other: Extent) -> bool:
        covers_steps = self.oldest <= other.oldest and other.newest <= self.newest
        return covers_steps and self.lo <= other.lo and other.hi <= self.hi

    def rests_on(self, run: Run, end: i64) -> bool:
        """Whether it may shrink when a run loses its blocks before `end`."""
        if run is self._shallowest:
            return True
        return end == run.hi and (end == self.hi or run.step == self.oldest or run.step == self.newest)


class Utility:
    def __init__(self, alpha: float, efficiency: Callable[[int], float]) -> None:
        self.extent = Extent([])
        self._alpha = alpha
        self._efficiency = efficiency
        self._efficiencies: list[float] = []
        # A transformer's efficiencies rise by equal amounts, and are then faster to work out than to look up.
        self._first = float(efficiency(0))
        self._rise = float(efficiency(1)) - self._first
        self._rises_evenly = True
        self._oldest: i64 = 0
        self._per_step = 0.0
        self._least = 0.0
        self._per_efficiency = 0.0

    def of(self, step: i64, position: i64) -> float:
        return float(step - self._oldest) * self._per_step + self._for_depth(position)

    def between_steps(self, step: float, position: i64) -> float:
        return (step - float(self._oldest)) * self._per_step + self._for_depth(position)

    def tells_steps_apart(self) -> bool:
        return self._per_step > 0

    def step_below(self, utility: float, position: i64) -> float:
        """The step at which a position's utility is just below this one: by more than any rounding."""
        recency = utility - 1e-9 * (1 + self._alpha) - self._for_depth(position)
        return float(self._oldest) + recency / self._per_step

    def scale(self, candidates: Any) -> None:
        """Sets the min-max scales. They hold for all victims of one eviction."""
        self.scale_to(Extent(listed(candidates)))

    def scale_to(self, extent: Extent) -> None:
        while (position := len(self._efficiencies)) < extent.hi:
            efficiency = self._efficiency(position)
            self._rises_evenly = self._rises_evenly and efficiency == self._first + position * self._rise
            self._efficiencies.append(efficiency)
        self.extent, self._oldest = extent, extent.oldest
        self._per_step = 1 / (extent.newest - extent.oldest) if extent.newest > extent.oldest else 0.0
        self._least = self._efficiencies[extent.lo]
        spread = self._efficiencies[extent.hi - 1] - self._least
        self._per_efficiency = self._alpha / spread if spread > 0 else 0.0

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

    def _for_depth(self, position: i64) -> float:
        efficiency = self._first + float(position) * self._rise if self._rises_evenly else self._efficiencies[position]
        return (efficiency - self._least) * self._per_efficiency


def listed(candidates: Any) -> list[Run]:
    return candidates._runs if isinstance(candidates, Candidates) else list(candidates)
