"""Runs the simulations of a plan."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

from kvsim.analysis.planning.cheapest import CheapestSearch
from kvsim.analysis.planning.findings import Entrant, PlanFindings
from kvsim.analysis.planning.headroom import highest_loads, margin
from kvsim.analysis.planning.trials import Candidate, Trials
from kvsim.analysis.points import resolve
from kvsim.config.settings import Settings
from kvsim.results.differences import runs_lru
from kvsim.results.goals.goals import Goals
from kvsim.results.hints import knows_the_future
from kvsim.results.study import Study
from kvsim.results.text.command import Values, values_in
from kvsim.simulation.scenario import Scenario
from kvsim.sweep import Sweep, plugin_warnings
from kvsim_base.notes import Note, warning
from kvsim_base.options import integer, option, switch
from kvsim_base.progress import ProgressMeter

_SPARE_REQUESTS = 250_000  # that each policy may simulate on deployments that bisection skipped


@dataclass(frozen=True)
class PlanOptions:
    max_replicas: int = option(64, integer(1, 4096), "The largest fleet to try, unless --replicas lists them.", "Plan")
    exhaustive: bool = option(False, switch, "Try every cheaper deployment, however long that takes.", "Plan")


class Planner:
    """`setups` differ in anything but their replicas, which come from `counts`."""

    def __init__(self, sweep: Sweep, goals: Goals, setups: Sequence[Settings], counts: Sequence[int]) -> None:
        self._meter = ProgressMeter("Planning", sweep.running.progress)
        self._trials = Trials(sweep, goals, setups[0], self._show_progress)
        self._searched: Values = values_in(setups) | {"replicas": list(counts)}
        self._notes: list[Note] = [*sweep.notes, *plugin_warnings(setups)]
        entered: dict[Entrant, list[Settings]] = {}
        for setup in setups:
            entered.setdefault(_entrant(setup), []).append(setup)
        self._contenders = [entrant for entrant in entered if entrant.is_online] or list(entered)
        """The plan chooses from these. It buys no knowledge of the future, unless all that was asked for has it."""
        if not any(runs_lru(one) for one in setups):  # savings are counted from it
            for setup in entered[self._contenders[0]]:
                under_lru = setup.changed(policy="lru")
                entered.setdefault(_entrant(under_lru), []).append(under_lru)
        lrus = [entrant for entrant, (first, *_) in entered.items() if runs_lru(first)]
        self._lru = max(lrus, key=lambda entrant: entrant.is_online)
        self._searches = {entrant: self._search_of(its_setups, counts) for entrant, its_setups in entered.items()}

    def plan(self, options: PlanOptions) -> Study:
        trials = self._trials
        with self._meter:
            for search in self._searches.values():
                search.run(math.inf if options.exhaustive else _SPARE_REQUESTS)
            found = PlanFindings(trials, self._searched, self._searches, self._contenders, self._lru)
            if best := found.best:
                found.margin = margin(trials, found.search_of(best).setup_of(best), best)
            bests = [one for search in self._searches.values() if (one := search.best)]
            found.loads = dict(zip(bests, highest_loads(trials, bests), strict=True))
        return found.study(self._notes)

    def _search_of(self, setups: list[Settings], counts: Sequence[int]) -> CheapestSearch:
        possible = []
        for setup in setups:
            points = [resolve(dataclasses.replace(setup, replicas=count)) for count in counts]
            self._notes += [warning(f"left out: {one.error}") for one in points if not isinstance(one, Scenario)]
            possible.append([Candidate(one, self._trials.goals) for one in points if isinstance(one, Scenario)])
        return CheapestSearch(self._trials, list(filter(None, possible)))

    def _show_progress(self) -> None:
        """The last tenth is for the margin and the loads."""
        shares = [search.progress for search in self._searches.values()]
        self._meter.update(0.9 * sum(shares) / len(shares))


def _entrant(settings: Settings) -> Entrant:
    return Entrant(str(settings.policy), is_online=not knows_the_future(settings))
