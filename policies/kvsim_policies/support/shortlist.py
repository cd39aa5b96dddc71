"""The few candidates that the coming evictions need to look at. Compiled.

In the plane of step and efficiency, the runs that are left out lie beyond a line. Utility is linear in both, so
however the scales move, none of those runs is lower than the line's lower end.
"""

import math
from typing import Final

from kvsim_policies.run import Run
from kvsim_policies.support.utility import Extent, Utility

_RESERVE: Final = 0.015  # in utility: more makes the list longer, and less makes it last for fewer evictions


class Shortlist:
    """Holds the runs of low utility, those that set the scales, and all that have become candidates since."""

    def __init__(self, utility: Utility) -> None:
        self.runs: list[Run] = []
        self.floor = -math.inf  # no run that is left out has a lower utility
        self._utility = utility
        self._most_runs = 0  # beyond which it is drawn up anew
        self._others: Extent | None = None  # of the runs that are left out
        self._shallow_step = 0.0  # where the line meets the least and the greatest position of those
        self._deep_step = 0.0

    def rescale(self, candidates: list[Run], newcomers: list[Run] | None) -> None:
        """Sets the utility's scales, and the floor. Without `newcomers`, anything may have changed."""
        utility, others = self._utility, self._others
        if newcomers is not None:
            self.runs = [run for run in self.runs if run.is_candidate and not run._is_newcomer]
            self.runs += newcomers
            if 0 < len(self.runs) <= self._most_runs:
                extent = Extent(self.runs)
                if others is None or extent.covers(others):
                    utility.scale_to(extent)
                    self.floor = math.inf if others is None else self._lower_end(others)
                    return
        utility.scale_to(Extent(candidates))
        self.floor = -math.inf

    def reach(self, candidates: list[Run], bound: float) -> None:
        """Sees to it that all runs whose heads lie within a bound are listed."""
        if bound < self.floor:
            return
        utility = self._utility
        self.floor = bound + _RESERVE if utility.tells_steps_apart() else math.inf
        self.runs = []
        others: list[Run] = []
        for run in candidates:
            is_listed = utility.of(run.step, run.lo) <= self.floor or utility.extent.rests_on(run, run.hi)
            (self.runs if is_listed else others).append(run)
        self._most_runs = 2 * len(self.runs) + 32
        self._others = extent = Extent(others) if others else None
        if extent is None:
            self.floor = math.inf
        else:
            self._shallow_step = utility.step_below(self.floor, extent.lo)
            self._deep_step = utility.step_below(self.floor, extent.hi - 1)

    def _lower_end(self, others: Extent) -> float:
        shallow = self._utility.between_steps(self._shallow_step, others.lo)
        return min(shallow, self._utility.between_steps(self._deep_step, others.hi - 1))
