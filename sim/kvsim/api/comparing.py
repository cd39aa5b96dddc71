"""`compare`, `curve` and `break_even`."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from kvsim.api.comparison import Comparison
from kvsim.api.experiment import POINTS, SERVER, CurveExperiment, Experiment, with_server
from kvsim.api.keywords import CompareKeywords, SettingKeywords, lists_keywords
from kvsim.config.settings import SETTINGS
from kvsim.results.goals.goals import GOAL_OPTIONS
from kvsim.results.summaries.break_even import break_even_document
from kvsim.simulation.grid import expand
from kvsim.simulation.scenario import Scenario
from kvsim.sweep import SWEEP_OPTIONS, resumable
from kvsim_base.errors import InputError
from kvsim_base.options import under_own_names
from kvsim_traces.reading.options import READING

SETUP_OPTIONS = {SERVER.name: SERVER} | SETTINGS
BREAK_EVEN_SETTINGS = (
    "model",
    "gpu",
    "tp",
    "dp",
    "kv_dtype",
    "swap_kernel",
    "kv_layout",
    "block_size",
    "disk_gb_per_s",
    "disk_latency_ms",
    "max_num_batched_tokens",
)
_READING = {name: one for name, one in READING.items() if name not in SETTINGS}
COMPARE_OPTIONS = GOAL_OPTIONS | SETUP_OPTIONS | _READING | SWEEP_OPTIONS


@lists_keywords(COMPARE_OPTIONS)
def compare(
    trace: object = None,
    policies: object = None,
    capacities: object = None,
    *,
    by: str | Sequence[str] | None = None,
    executor: Any = None,
    **settings: Unpack[CompareKeywords],
) -> Comparison:
    """Replays a trace, or the built-in trace, under each policy at each capacity.

    A trace is a `Trace`, or what `load_trace` takes. A policy is a name with options, a subclass of `Policy` or an
    instance. A capacity is text such as "40GiB". The other settings are the flags of `kvsim compare`, with
    underscores; give any of them a list to compare its values. A combination that is impossible becomes a row with
    an `error`. `by` names an attribute, such as "tenant", whose values the result's `split` then has rows for.
    `executor` is a `concurrent.futures` executor or a Dask client to run on.
    """
    return Experiment(trace, _with_axes(settings, policies, capacities), executor, by).run()


@resumable()
@lists_keywords(COMPARE_OPTIONS)
def curve(
    trace: object = None,
    policies: object = None,
    capacities: object = None,
    *,
    target: float | None = None,
    points: int = POINTS.default,
    by: str | Sequence[str] | None = None,
    executor: Any = None,
    **settings: Unpack[CompareKeywords],
) -> Comparison:
    """Runs `compare` in sequential mode, over a range of capacities that is chosen from the trace.

    With `target`, a share of the ceiling, the result's `sizing` has the capacity that each policy needs to reach it.
    """
    options = _with_axes(settings, policies, capacities) | {"target": target, "points": points}
    return CurveExperiment(trace, options, executor, by).run()


@lists_keywords(SETUP_OPTIONS)
def break_even(**settings: Unpack[SettingKeywords]) -> dict[str, Any]:
    """Finds the time to load prefixes of several lengths, and to compute them again, for one model and GPU.

    The settings are those of `compare`, one value each. The result is what `kvsim break-even --format json` prints.
    """
    given, launch = with_server(under_own_names(settings, SETTINGS))
    served = {name: value for name, value in launch.settings.items() if name in BREAK_EVEN_SETTINGS}
    points = expand({"policy": "lru", "capacity": "unlimited", "disk_capacity": "unlimited", **served, **given})
    if len(points) > 1:
        raise InputError("the break-even is for one setup; give each setting one value")
    document = break_even_document(Scenario(points[0]))
    notes = [*launch.notes, *points[0].model.notes]
    return document | {"notes": list(map(str, notes))} if notes else document


def _with_axes(settings: Mapping[str, object], policies: object, capacities: object) -> dict[str, object]:
    given = under_own_names(settings, SETTINGS)
    for name, value in (("policy", policies), ("capacity", capacities)):
        if value is not None and given.setdefault(name, value) is not value:
            raise InputError(f"the {name} is given twice; keep one")
    return given
