"""Searches the deployments of one policy for the cheapest that meets the targets."""

import math
from collections.abc import Generator, Iterable

from kvsim.analysis.bisection import side_by_side
from kvsim.analysis.planning.trials import Candidate, Trials
from kvsim.results.differences import runs_lru

_AT_ONCE = 4  # few, so that early finds spare later setups; fixed, so that the result is the same for any --jobs
_FEW_CANDIDATES = 32
_SMALL_FLEETS = 1 / 8  # of the sizes to try
_NEIGHBOURS = 0.75, 1.25, 1.5, 2  # as multiples of the best fleet


class CheapestSearch:
    """Each of `setups` lists the candidates that differ only in their replicas, from the fewest up.

    Bisecting each setup would find the answer if more replicas never hurt. They can, since they split the cache, so
    the search then tries what bisection skipped.
    """

    def __init__(self, trials: Trials, setups: list[list[Candidate]]) -> None:
        self._trials = trials
        self.setups = setups
        self.candidates = sorted((one for setup in setups for one in setup), key=lambda one: one.rank)
        self._in_budget = {one for one in self.candidates if trials.goals.fits_budget(one.scenario)}
        self.progress = 0.0

    def run(self, spare_requests: float) -> None:
        """It simulates at most about `spare_requests` on the candidates that bisection skipped."""
        if len(self.candidates) <= min(_FEW_CANDIDATES, spare_requests / len(self._trials.trace)):
            self._trials.finish(self.candidates)  # so that the front is whole too
        for share in _SMALL_FLEETS, 1:  # small ones first: they run faster, and a find there spares the large
            parts = (setup[: math.ceil(share * len(setup))] for setup in self.setups)
            side_by_side(self._trials.meet, map(self._bisection, parts), _AT_ONCE)
        self._try_the_rest(spare_requests)
        self._trials.finish(self._neighbours())
        if self.best is None and (nearest := nearest_miss(self._trials, self.candidates)):
            self._trials.finish(self._halvings(self.setup_of(nearest)))  # to show how far more replicas help
        while (best := self.best) and (smaller := self.next_smaller(best)) and smaller.result is None:
            self._trials.finish([smaller])  # whatever was skipped, one replica fewer is seen to miss
        self.progress = 1

    @property
    def best(self) -> Candidate | None:
        return cheapest(self._trials, self.candidates)

    def untried(self) -> list[Candidate]:
        """Lists those that could still beat the best, from the cheapest up."""
        return self._promising(one for one in self.candidates if one.meets is None)

    def setup_of(self, candidate: Candidate) -> list[Candidate]:
        return next(setup for setup in self.setups if candidate in setup)

    def next_smaller(self, candidate: Candidate) -> Candidate | None:
        setup = self.setup_of(candidate)
        return None if candidate is setup[0] else setup[setup.index(candidate) - 1]

    def half_of(self, candidate: Candidate) -> Candidate:
        """Returns the one that lies halfway between this and the smallest of its setup."""
        setup = self.setup_of(candidate)
        return setup[setup.index(candidate) // 2]

    def largest_in_budget(self, setup: list[Candidate]) -> Candidate:
        """It is the smallest if all cost more than the targets allow."""
        return next((one for one in reversed(setup) if one in self._in_budget), setup[0])

    def _bisection(self, setup: list[Candidate]) -> Generator[Candidate, bool, None]:
        """Starts from the largest that could be the best, since most setups miss there and need no second try."""
        enough = min((one.settings.replicas for one in setup if one.meets), default=math.inf)
        missing = [one.settings.replicas for one in setup if one.meets is False]
        too_few = max((replicas for replicas in missing if replicas < enough), default=0)
        while left := self._promising(one for one in setup if too_few < one.settings.replicas < enough):
            tried = left[-1] if enough == math.inf else left[len(left) // 2]
            if (yield tried):
                enough = tried.settings.replicas
            else:
                too_few = tried.settings.replicas
        self.progress += 0.3 / len(self.setups)

    def _try_the_rest(self, most_requests: float) -> None:
        trials, end = self._trials, self._trials.simulated_requests + most_requests
        while (untried := self.untried()) and trials.simulated_requests < end:
            trials.meet(untried[: 2 * _AT_ONCE])
            self.progress += (1 - self.progress) * min(2 * _AT_ONCE / len(untried), 1)

    def _neighbours(self) -> list[Candidate]:
        """Chooses what else a buyer would see: sizes around the best, or else each setup at its largest."""
        if (best := self.best) is None:
            return list(map(self.largest_in_budget, self.setups))
        sizes = [multiple * best.settings.replicas for multiple in _NEIGHBOURS]
        return [min(self.setup_of(best), key=lambda one: abs(one.settings.replicas - size)) for size in sizes]

    def _halvings(self, setup: list[Candidate]) -> list[Candidate]:
        """Lists the largest fleet in the budget, half of that, and so on down to the smallest."""
        sizes = [self.largest_in_budget(setup)]
        while sizes[-1] is not setup[0]:
            sizes.append(self.half_of(sizes[-1]))
        return sizes

    def _promising(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Keeps those that the budget allows, and that cost no more than the best so far."""
        best = self.best
        return [one for one in candidates if one in self._in_budget and (best is None or one.rank <= best.rank)]


def cheapest(trials: Trials, candidates: Iterable[Candidate]) -> Candidate | None:
    """At one cost it prefers LRU, which needs no change to the engine, and then the most room to spare."""

    def order(one: Candidate) -> tuple[object, ...]:
        return one.rank, not runs_lru(one.settings), trials.slo.shortfall(one.row)

    return min((one for one in candidates if one.meets), key=order, default=None)


def nearest_miss(trials: Trials, candidates: Iterable[Candidate]) -> Candidate | None:
    """Of those that were simulated to the end, returns the one that is least beyond the targets."""
    finished = (one for one in candidates if one.row)
    return min(finished, key=lambda one: (trials.slo.shortfall(one.row), one.rank), default=None)
