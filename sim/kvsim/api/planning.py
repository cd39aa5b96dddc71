"""`plan`, and what it returns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

from kvsim.analysis.planning.planner import Planner, PlanOptions
from kvsim.api.comparing import COMPARE_OPTIONS
from kvsim.api.comparison import Comparison, Path, as_frame
from kvsim.api.experiment import Experiment
from kvsim.api.keywords import CompareKeywords, lists_keywords
from kvsim.config.settings import SETTINGS, values_of
from kvsim.results.plan_study import PlanStudy
from kvsim.results.study import Study
from kvsim.results.text.command import values_in
from kvsim.results.text.planning import plan_lines
from kvsim.sweep import Sweep, forget_simulations, resumable
from kvsim_base.errors import InputError
from kvsim_base.options import build, options_of, under_own_names

if TYPE_CHECKING:
    import pandas as pd

PLAN_OPTIONS = options_of(PlanOptions)
_OF_THE_WORKLOAD = "mode", "sessions", "max_think_s", "limit", "warmup", "speedup", "seed"


@resumable()
@lists_keywords(COMPARE_OPTIONS)
def plan(
    trace: object = None,
    policies: object = None,
    *,
    max_replicas: int | None = None,
    exhaustive: bool = False,
    executor: Any = None,
    **settings: Unpack[CompareKeywords],
) -> Plan:
    """Finds the cheapest deployment that meets the targets in `slo`, and what each policy saves against LRU.

    It searches from 1 to `max_replicas` replicas, 64 unless `replicas` lists them, and every setting of `compare` that
    is given several values. `price` has the prices; without it, GPUs are counted. On a large grid some deployments are
    ruled out only because a larger fleet misses, and `exhaustive` tries those too.
    """
    given = {"policy": policies, "max_replicas": max_replicas, "exhaustive": exhaustive}
    found = PlanExperiment(trace, under_own_names(given | dict(settings), SETTINGS), executor).run()
    assert isinstance(found, Plan)
    return found


class Plan(Comparison):
    """What `plan` returns. Its rows are the front, the best deployment of each policy, and one replica fewer."""

    @property
    def best(self) -> dict[str, Any] | None:
        """The row of the cheapest deployment that meets the targets, with its settings, or None."""
        best: dict[str, Any] | None = self.to_dict()["best"]
        return best

    @property
    def answer(self) -> str:
        """The plan in sentences."""
        return "\n".join(plan_lines(self.to_dict()))

    @property
    def front(self) -> pd.DataFrame:
        """The simulated deployments that none as cheap beats in latency, from the cheapest up."""
        return as_frame(self.to_dict()["front"])

    def save_baseline(self, path: Path) -> None:
        """Stores the best deployment and its targets for `check`."""
        study = self._study
        if not isinstance(study, PlanStudy) or study.chosen is None:
            forget_simulations()
            raise InputError(f"{path}: not written, as no deployment meets the targets")
        Comparison(Study(study.whole_trace, [study.chosen], goals=study.goals), inputs=self._inputs).save_baseline(path)


class PlanExperiment(Experiment):
    """An experiment whose grid is searched, and not run whole."""

    defaults: ClassVar[dict[str, object]] = {"policy": "lru"}
    returns = Plan

    def __init__(self, trace: object, options: Mapping[str, object], executor: Any = None, by: object = None) -> None:
        rest = dict(options)
        if "slo" not in rest:
            raise InputError("a plan needs targets; give --slo, as in --slo ttft_p99_ms=2000,tpot_mean_ms=50")
        if "load" in rest:
            raise InputError("--load would scale the traffic to each fleet; for other traffic, give a --speedup")
        if "replicas" in rest and "max_replicas" in rest:
            raise InputError("--replicas and --max-replicas both say which fleets to try; keep one")
        self._options = build(PlanOptions, {name: rest.pop(name) for name in PLAN_OPTIONS if name in rest})
        counts = rest.get("replicas", range(1, self._options.max_replicas + 1))
        self._counts = sorted(set(values_of(SETTINGS["replicas"], counts)))
        super().__init__(trace, rest | {"replicas": self._counts[-1]}, executor, by)
        for name, values in values_in(self._grid).items():
            if name in _OF_THE_WORKLOAD and len(values) > 1:
                raise InputError(f"a plan is for one workload; give {SETTINGS[name].flag} one value")

    def _study(self, sweep: Sweep) -> Study:
        return Planner(sweep, self.goals, self._grid, self._counts).plan(self._options)
