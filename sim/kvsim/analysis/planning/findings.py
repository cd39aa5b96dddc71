"""What a plan found, as the keys of its JSON document and the rows that are worth showing."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from kvsim.analysis.planning.cheapest import CheapestSearch, cheapest, nearest_miss
from kvsim.analysis.planning.nearest_miss import cause_of_miss
from kvsim.analysis.planning.trials import Candidate, Trials
from kvsim.results.plan_study import PlanStudy
from kvsim.results.text.captions import Document
from kvsim.results.text.command import Values, command_line, values_in, without_defaults
from kvsim.results.text.planning import ALWAYS_NAMED
from kvsim.sweep import forget_simulations
from kvsim_base.errors import InputError
from kvsim_base.notes import Note

_MOST_FRONT_ROWS = 8  # in a table; the document has them all


class Entrant(NamedTuple):
    """What one search of a plan is for. A policy has two if only some of its setups know the future."""

    policy: str
    is_online: bool


class PlanFindings:
    """`searches` has `lru` among them. The plan chooses from those of the `contenders`."""

    def __init__(
        self,
        trials: Trials,
        searched: Values,
        searches: Mapping[Entrant, CheapestSearch],
        contenders: list[Entrant],
        lru: Entrant,
    ) -> None:
        self._trials, self._slo = trials, trials.slo
        self._searched = searched
        self._varied = [name for name, values in searched.items() if len(values) > 1]
        self._searches, self._lru = searches, lru
        self._finished = [one for entrant in contenders for one in searches[entrant].candidates if one.row]
        self.best = cheapest(trials, self._finished)
        self.margin: Document | None = None
        self.loads: dict[Candidate, Document | None] = {}

    def search_of(self, candidate: Candidate) -> CheapestSearch:
        return next(search for search in self._searches.values() if candidate in search.candidates)

    def study(self, notes: list[Note]) -> PlanStudy:
        if not self._finished:
            forget_simulations()
            raise InputError(next(iter(self._failures())))
        best, nearest = self.best, None if self.best else nearest_miss(self._trials, self._finished)
        latency = next((target.metric for target in self._slo.targets if target.time), self._slo.targets[0].metric)
        front = self._front(latency)
        results = [one.result for one in self._shown(nearest, front) if one.result]
        study = PlanStudy(self._trials.whole_trace, results, notes, self._trials.goals, ["replicas", *self._varied])
        study.values["replicas"].sort()
        study.plan = {
            "best": best and self._row(best),
            "nearest_miss": nearest and self._explained(nearest),
            "front_metric": latency,
            "front": list(map(self._row, front)),
            "savings": list(map(self._saving, self._searches)),
            "max_load": best and self.loads[best],
            "margin": self.margin,
            "command": best and self._command(best),
            "searched": without_defaults(self._searched) | {"replicas": self._searched["replicas"]},
            "deployments": len(self._all()),
            "untried": sum(len(search.untried()) for search in self._searches.values()),
        }
        study.chosen = best.result if best else None
        return study

    def _all(self) -> list[Candidate]:
        return [one for search in self._searches.values() for one in search.candidates]

    def _failures(self) -> dict[str, Candidate]:
        """Returns a deployment for each error. Of a setup only the smallest counts, as an error may name the size."""
        setups = (setup for search in self._searches.values() for setup in search.setups)
        failed = ([(one.result.error, one) for one in setup if one.result and one.result.error] for setup in setups)
        return dict(of_setup[0] for of_setup in failed if of_setup)

    def _shown(self, nearest: Candidate | None, front: list[Candidate]) -> list[Candidate]:
        """Chooses the rows of the table, from the cheapest up."""
        answer = [self.best, self.search_of(self.best).next_smaller(self.best)] if self.best else [nearest]
        thinned_front = front[:: len(front) // _MOST_FRONT_ROWS + 1]
        of_policies = [search.best for search in self._searches.values()]
        shown = dict.fromkeys([*answer, *thinned_front, *of_policies, *self._failures().values()])
        return sorted(filter(None, shown), key=lambda one: one.rank)

    def _row(self, candidate: Candidate) -> Document:
        plain = candidate.settings.plain()
        return {name: plain[name] for name in (*ALWAYS_NAMED, *self._varied)} | candidate.row

    def _explained(self, nearest: Candidate) -> Document:
        return self._row(nearest) | {"cause": cause_of_miss(self._trials, self.search_of(nearest), nearest)}

    def _front(self, metric: str) -> list[Candidate]:
        """Lists the simulated deployments that none as cheap beats in this figure, from the cheapest up."""
        target = next(target for target in self._slo.targets if target.metric == metric)
        sign, cost = -1 if target.is_floor else 1, self._trials.goals.cost
        comparable = [one for one in self._finished if one.row.get(metric) is not None and not one.row["unservable"]]
        front, to_beat = [], math.inf
        for one in sorted(comparable, key=lambda one: (cost(one.scenario), sign * one.row[metric])):
            if sign * one.row[metric] < to_beat:
                front.append(one)
                to_beat = sign * one.row[metric]
        return front

    def _saving(self, entrant: Entrant) -> Document:
        costs, best, lru = self._trials.goals.costs, self._searches[entrant].best, self._searches[self._lru].best
        saved = {
            f"saved_{key}": round(costs(lru.scenario)[key] - costs(best.scenario)[key], 9) if best and lru else None
            for key in costs(self._finished[0].scenario)
        }
        return {
            "policy": entrant.policy,
            "is_lru": entrant == self._lru,
            "best": best and self._row(best),
            **saved,
            "is_online": entrant.is_online,
            "max_load": best and self.loads[best],
        }

    def _command(self, best: Candidate) -> str:
        values = {"policy": [str(best.settings.policy)]} | without_defaults(values_in([best.settings]))
        return command_line("compare", self._trials.whole_trace, values, self._trials.goals.plain())
