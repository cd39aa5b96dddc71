"""What a plan found, as the keys of its JSON document and the rows that are worth showing."""

import math
from collections.abc import Mapping, Sequence

from kvsim.analysis.planning.cheapest import CheapestSearch, cheapest
from kvsim.analysis.planning.trials import Candidate, Trials
from kvsim.results.differences import is_online
from kvsim.results.goals.verdicts import misses_text
from kvsim.results.study import Study
from kvsim.results.text.captions import Document
from kvsim.results.text.command import Values, command_line, values_in, without_defaults
from kvsim.results.text.planning import ALWAYS_NAMED
from kvsim_base.errors import InputError
from kvsim_base.notes import Note

_MOST_FRONT_ROWS = 8  # in a table; the document has them all
_HELPS = 0.95  # more replicas are said to help if they leave less than this of a shortfall


class PlanFindings:
    """`searches` has one for each policy, `lru` among them. The plan chooses from the `contenders`."""

    def __init__(
        self,
        trials: Trials,
        searched: Values,
        searches: Mapping[str, CheapestSearch],
        contenders: Sequence[CheapestSearch],
        lru: str,
    ) -> None:
        self._trials, self._slo = trials, trials.slo
        self._searched = searched
        self._varied = [name for name, values in searched.items() if len(values) > 1]
        self._searches, self._contenders, self._lru = searches, contenders, searches[lru]
        self._finished = [one for search in contenders for one in search.candidates if one.row]
        self.best = cheapest(trials, self._finished)
        self.margin: Document | None = None
        self.loads: dict[Candidate, Document | None] = {}

    def search_of(self, candidate: Candidate) -> CheapestSearch:
        return self._searches[str(candidate.settings.policy)]

    def study(self, notes: list[Note]) -> Study:
        failed = {one.result.error: one for one in self._all() if one.result and one.result.error}
        if not self._finished:
            raise InputError(next(iter(failed)))
        best, nearest = self.best, None if self.best else self._nearest_miss()
        latency = next((target.metric for target in self._slo.targets if target.time), self._slo.targets[0].metric)
        front = self._front(latency)
        beside = [best and self.search_of(best).next_smaller(best), *(one.best for one in self._searches.values())]
        shown = filter(
            None,
            dict.fromkeys([best, nearest, *front[:: len(front) // _MOST_FRONT_ROWS + 1], *beside, *failed.values()]),
        )
        results = [one.result for one in sorted(shown, key=lambda one: one.rank) if one.result]
        study = Study(self._trials.whole_trace, results, notes, self._trials.goals, ["replicas", *self._varied])
        study.values["replicas"].sort()
        study.plan = {
            "best": best and self._row(best),
            "nearest_miss": nearest and self._row(nearest) | {"cause": self._cause(nearest)},
            "front_metric": latency,
            "front": list(map(self._row, front)),
            "savings": [self._saving(label, search.best) for label, search in self._searches.items()],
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

    def _row(self, candidate: Candidate) -> Document:
        plain = candidate.settings.plain()
        return {name: plain[name] for name in (*ALWAYS_NAMED, *self._varied)} | candidate.row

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

    def _saving(self, policy: str, best: Candidate | None) -> Document:
        costs, lru = self._trials.goals.costs, self._lru.best
        saved = {
            f"saved_{key}": round(costs(lru.scenario)[key] - costs(best.scenario)[key], 9) if best and lru else None
            for key in costs(self._finished[0].scenario)
        }
        facts = {"is_online": best and best.result and is_online(best.result), "max_load": best and self.loads[best]}
        return (
            {"policy": policy, "is_lru": self._searches[policy] is self._lru, "best": best and self._row(best)}
            | saved
            | facts
        )

    def _nearest_miss(self) -> Candidate:
        return min(self._finished, key=lambda one: (self._slo.shortfall(one.row), one.rank))

    def _cause(self, nearest: Candidate) -> str:
        """Says what it misses, and whether more replicas would mend that."""
        misses, setup = misses_text(self._slo, nearest.row), self.search_of(nearest).setup_of(nearest)
        if nearest.row["unservable"]:
            return f"{misses}. A replica needs more memory: try a higher --tp or a larger GPU"
        half = setup[(len(setup) - 1) // 2]
        self._trials.finish([half])
        improves = bool(half.row) and self._slo.shortfall(nearest.row) < _HELPS * self._slo.shortfall(half.row)
        if nearest.row.get("overloaded") or (nearest is setup[-1] and (improves or half is nearest)):
            return f"{misses}. More replicas may mend that: raise --max-replicas, or list more in --replicas"
        return f"{misses}. More replicas do not mend that: try a higher --tp, a faster GPU or a looser target"

    def _command(self, best: Candidate) -> str:
        values = {"policy": [str(best.settings.policy)]} | without_defaults(values_in([best.settings]))
        return command_line("compare", self._trials.whole_trace, values, self._trials.goals.plain())
