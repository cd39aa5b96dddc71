"""Finds the cheapest of a study's setups that suffices: by the user's targets, or else beside the study's best."""

import math

from kvsim.results.differences import MATTERS_POINTS, is_lru, is_online, most_telling
from kvsim.results.goals.slo import Slo, Target
from kvsim.results.plan_study import PlanStudy
from kvsim.results.study import Study, distinct
from kvsim.results.text.captions import Document
from kvsim.simulation.result import Result

LATENCIES = "ttft_p99_ms", "tpot_mean_ms"
SLOWDOWN = 2
"""Without targets, a setup suffices if its latencies are at most this many times the fastest setup's."""
DEMAND = "model", "mode", "speedup", "load", "sessions", "max_think_s", "limit", "warmup"
"""The settings that change the job and not the means. Costs are compared only where these are equal."""


class Choice:
    """The setups that a server could run for one demand, the limits that they are held to, and the one to buy."""

    def __init__(self, study: Study, results: list[Result]) -> None:
        self.study = study
        self.rows = {result: study.row(result) for result in results}
        self.steady = [result for result in results if not result.is_overloaded]
        self.limits = study.goals.slo or self._near_the_best()
        self.cheapest = self.cheapest_of(results)

    def cost(self, result: Result) -> float:
        return self.study.goals.cost(result.scenario)

    def suffices(self, result: Result) -> bool:
        return result in self.steady and not self.limits.missed(self.rows[result])

    def cheapest_of(self, results: list[Result]) -> Result | None:
        """At one cost it prefers less memory, then LRU, which needs no change to a server, then more room to spare."""

        def order(result: Result) -> tuple[object, ...]:
            capacity = result.scenario.capacity_bytes if "capacity" in self.study.varied else 0
            return self.study.goals.rank(result.scenario), capacity, not is_lru(result), self._shortfalls(result)

        return min(filter(self.suffices, results), key=order, default=None)

    def best_of(self, results: list[Result]) -> Result:
        """Returns the one that is furthest within the limits, or least beyond them."""
        return min(results, key=lambda result: (result not in self.steady, self._shortfalls(result)))

    def _shortfalls(self, result: Result) -> list[float]:
        row = self.rows[result]
        return sorted((target.shortfall(row.get(target.metric)) for target in self.limits.binding), reverse=True)

    def _near_the_best(self) -> Slo:
        """Takes both latencies from one row, as no setup may come near the best of each."""
        rows = [self.rows[result] for result in self.steady or self.rows]
        best = min(rows, key=lambda row: (row["unservable"], _slowness(row), -row["hit_rate"]))
        times = [Target(name, SLOWDOWN * best[name], is_floor=False) for name in LATENCIES if best.get(name)]
        hits = Target("hit_rate", max(best["hit_rate"] - MATTERS_POINTS / 100, 0), is_floor=True)
        return Slo((*(times or [hits]), Target("unservable", 0, is_floor=False)))


def choices(study: Study) -> list[Choice]:
    """Returns one for each demand that leaves something to choose: there are targets, or fleets of several costs."""
    by_demand: dict[str, list[Result]] = {}
    for result in filter(is_online, study.succeeded):
        by_demand.setdefault(demand_of(study, result), []).append(result)
    return [
        Choice(study, results)
        for results in by_demand.values()
        if study.goals.slo or len(distinct(study.goals.cost(result.scenario) for result in results)) > 1
    ]


def demand_of(study: Study, result: Result) -> str:
    """Words what tells a result's demand from the others. The text is empty if the study has only one."""
    labels = study.labels(result)
    return ", ".join(f"{name.replace('_', ' ')} {labels[name]}" for name in DEMAND if name in labels)


def chosen(study: Study) -> list[Result]:
    """Returns the setup to buy for each demand that has one. A plan has made its own choice."""
    if isinstance(study, PlanStudy):
        return [study.chosen] if study.chosen else []
    return [choice.cheapest for choice in choices(study) if choice.cheapest]


def in_focus(study: Study, groups: list[list[Result]]) -> tuple[list[Result], str]:
    """Picks the setup on which to compare the policies, and says why it is that one."""
    to_buy = chosen(study)
    if bought := [group for group in groups if any(result in to_buy for result in group)]:
        return most_telling(bought), "the cheapest that suffices"
    steady = [group for group in groups if not all(result.is_overloaded for result in group)] or groups
    kept_up = " that keep up" if len(steady) < len(groups) else ""
    reason = f"where policy matters most of {len(steady)} setups{kept_up}"
    return most_telling(steady), reason if len(steady) > 1 else "the only setup that keeps up"


def _slowness(row: Document) -> float:
    """Weighs the latencies alike: twice the one makes up for half the other."""
    return math.prod(float(row.get(name) or 1) for name in LATENCIES)
