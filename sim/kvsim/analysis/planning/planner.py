"""Runs the simulations of a plan."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

from kvsim.analysis.planning.cheapest import CheapestSearch
from kvsim.analysis.planning.findings import PlanFindings
from kvsim.analysis.planning.headroom import highest_loads, margin
from kvsim.analysis.planning.trials import Candidate, Trials
from kvsim.analysis.points import resolve
from kvsim.config.settings import Settings
from kvsim.results.goals.goals import Goals
from kvsim.results.study import Study
from kvsim.results.text.command import Values, values_in
from kvsim.simulation.scenario import Scenario
from kvsim.sweep import Sweep, plugin_warnings
from kvsim_base.notes import Note, warning
from kvsim_base.options import integer, option, switch
from kvsim_base.progress import ProgressMeter
from kvsim_policies.contract import OfflinePolicy
from kvsim_policies.lru import Lru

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
        by_policy = {label: [one for one in setups if str(one.policy) == label] for label in self._searched["policy"]}
        self._searches = {label: self._search_of(of_policy, counts) for label, of_policy in by_policy.items()}
        online = [
            label for label, (one, *_) in by_policy.items() if not isinstance(one.policy.prototype, OfflinePolicy)
        ]
        self._contenders = [self._searches[label] for label in online or by_policy]
        """The searches that the plan may choose from."""
        self._lru = next((str(one.policy) for one in setups if type(one.policy.prototype) is Lru), "lru")
        if self._lru not in self._searches:  # savings are counted from it
            first = next(iter(by_policy.values()))
            self._searches[self._lru] = self._search_of([one.changed(policy="lru") for one in first], counts)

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
