"""The functions behind both the Python facade and the command line."""

import os
from typing import Any

from kvsim.analysis.sizing import Search, capacity_range, search
from kvsim.config.idle import idle_warnings
from kvsim.config.paths import found_from
from kvsim.config.settings import SETTINGS, expand
from kvsim.results.baseline import folder_of, read_baseline, save_baseline
from kvsim.results.break_even import break_even_document
from kvsim.results.comparison import Comparison
from kvsim.results.gate import Check
from kvsim.results.study import Study
from kvsim.simulation.scenario import Scenario
from kvsim.sweep import SWEEP_OPTIONS, Sweep, SweepOptions, resumable
from kvsim_base.errors import InputError
from kvsim_base.notes import warning
from kvsim_base.options import UNDECLARED, Option, build, integer, number
from kvsim_traces.load import load_trace
from kvsim_traces.reading.options import READING
from kvsim_traces.trace import Trace
from kvsim_traces.workloads import generate

TARGET = Option("target", None, number(1e-6, 1), "Size each policy's cache for this share of the ceiling.", "Curve")
POINTS = Option("points", 12, integer(2, 1000), "How many capacities, unless --capacity lists them.", "Curve")
MAX_DROP = Option("max_drop", 0.0, number(0, 100), "The fall that is allowed, in percentage points.", "Check")


def compare(
    trace: object = None,
    policies: object = None,
    capacities: object = None,
    *,
    executor: Any = None,
    **settings: object,
) -> Comparison:
    """Replays a trace, or the built-in workload, under each policy at each capacity.

    A trace is a `Trace`, or what `load_trace` takes. A policy is a name with options, a subclass of `Policy` or an
    instance. A capacity is text such as "40GiB". The other settings are the flags of `kvsim compare`, with
    underscores; give any of them a list to compare its values. `executor` is a `concurrent.futures` executor or a
    Dask client to run on.
    """
    given = _with_axes(settings, policies, capacities)
    sweep, scenarios = _prepare(trace, given, executor)
    sweep.notes += idle_warnings(given, [scenario.settings for scenario in scenarios])
    return Comparison(Study(sweep, sweep.run(scenarios)))


@resumable()
def curve(
    trace: object = None,
    policies: object = None,
    capacities: object = None,
    *,
    target: float | None = None,
    points: int = POINTS.default,
    executor: Any = None,
    **settings: object,
) -> Comparison:
    """As `compare`, but sequential, and over a range of capacities that is chosen from the trace.

    With `target`, a share of the ceiling, the result's `sizing` has the capacity that each policy needs to reach it.
    """
    share, count = TARGET.read(target), POINTS.read(points)
    settings = {"mode": "sequential"} | _with_axes(settings, policies, capacities)
    sweep, scenarios = _prepare(trace, {"capacity": "unlimited"} | settings, executor)
    sweep.notes += idle_warnings(settings, [scenario.settings for scenario in scenarios])
    if "capacity" not in settings:
        sizes = capacity_range(sweep, [scenario.settings for scenario in scenarios], count)
        scenarios = [Scenario(scenario.settings.changed(capacity=size)) for size in sizes for scenario in scenarios]
    study = Study(sweep, sweep.run(scenarios))
    study.sizing = {"target": share, "sizing": _sized(sweep, study, share) if share else []}
    return Comparison(study)


@resumable()
def check(baseline: str | os.PathLike[str], max_drop: float = 0.0, *, update: bool = False, **running: object) -> Check:
    """Runs a stored comparison again. It fails if a hit rate or a share of FLOPs saved fell by over `max_drop` points.

    `update` stores the new results in the baseline's place, and accepts a changed trace.
    """
    allowed, stored, folder = MAX_DROP.read(max_drop), read_baseline(baseline), folder_of(baseline)
    build(SweepOptions, running)
    try:
        reading = found_from(folder, {**stored.trace.options, "trace": stored.trace.paths})
        paths = reading.pop("trace")
        trace = load_trace(paths, **reading) if paths else generate(**reading)
        if trace.fingerprint() != stored.trace.fingerprint and not update:
            raise InputError(f"its trace, {trace.origin.name}, has changed; restore it, or accept it with --update")
        earlier = {name: one.before for name, one in SETTINGS.items() if one.before is not UNDECLARED}
        study = _study(trace, earlier | found_from(folder, stored.settings) | running, None)
        document = study.document()
        fresh = {_identity(row): row for row in document["results"]}
        wanted = [_identity(found_from(folder, row)) for row in stored.results]
        if set(wanted) != set(fresh):
            raise InputError("its settings and its results do not match; save it again with --save-baseline")
        document["results"] = [fresh[identity] for identity in wanted]
    except InputError as error:
        raise InputError(f"{baseline}: {error}") from None
    if update:
        save_baseline(study, baseline)
    return Check(str(baseline), stored.results, document, 100 if update else allowed)


def break_even(**settings: object) -> dict[str, Any]:
    """For one model and GPU: the time to load prefixes of several lengths, and to compute them again.

    The settings are those of `compare`, one value each. The result is what `kvsim break-even --format json` prints.
    """
    points = expand({"policy": "lru", "capacity": "unlimited", "disk_capacity": "unlimited"} | settings)
    if len(points) > 1:
        raise InputError("the break-even is for one setup; give each setting one value")
    return break_even_document(Scenario(points[0]))


def _identity(row: dict[str, Any]) -> frozenset[tuple[str, Any]]:
    return frozenset((name, value) for name, value in row.items() if name in SETTINGS)


def _with_axes(settings: dict[str, object], policies: object, capacities: object) -> dict[str, object]:
    settings = {name: value for name, value in settings.items() if value is not None}
    for name, value in (("policy", policies), ("capacity", capacities)):
        if value is not None and settings.setdefault(name, value) is not value:
            raise InputError(f"the {name} is given twice; keep one")
    return settings


def _study(trace: object, options: dict[str, object], executor: Any) -> Study:
    sweep, scenarios = _prepare(trace, options, executor)
    return Study(sweep, sweep.run(scenarios))


def _prepare(trace: object, options: dict[str, object], executor: Any) -> tuple[Sweep, list[Scenario]]:
    """Checks the settings before it reads the trace, which may take long."""
    running = {name: options[name] for name in options if name in SWEEP_OPTIONS}
    reading = {name: options[name] for name in options if name in READING and name not in SETTINGS}
    scenarios = [Scenario(point) for point in expand({k: v for k, v in options.items() if k not in running | reading})]
    seed, how, given = scenarios[0].settings.seed, build(SweepOptions, running), isinstance(trace, Trace)
    if not isinstance(trace, Trace | None):
        trace = load_trace(trace, seed=seed, **reading)
    elif reading:
        raise InputError(f"{READING[next(iter(reading))].flag} is for reading a trace; name a trace's file beside it")
    sweep = Sweep(generate(seed=seed) if trace is None else trace, how, executor)
    if not given and any(scenario.settings.seed != seed for scenario in scenarios):
        sweep.notes.append(
            warning(
                f"all rows replay one trace, made or read with seed {seed}; the other seeds reach only the "
                "policies. To vary the trace, run each seed on its own."
            )
        )
    return sweep, scenarios


def _sized(sweep: Sweep, study: Study, share: float) -> list[dict[str, Any]]:
    searches: dict[str, Search] = {}
    rows: dict[str, dict[str, Any]] = {}
    for result in sorted(study.succeeded, key=lambda result: result.scenario.capacity_blocks):
        metrics = result.metrics
        row = {"policy": metrics["policy"]} | {k: v for k, v in study.labels(result).items() if k != "capacity"}
        goal_tokens = share * round(metrics["ceiling_hit_rate"] * metrics["prompt_tokens"])
        searches.setdefault(repr(row), Search(result.scenario.settings, goal_tokens)).learn(result)
        rows[repr(row)] = row
    search(sweep, list(searches.values()))
    keys = "capacity_blocks", "capacity_bytes", "hit_rate"
    return [
        rows[name] | {key: one.enough and one.enough.metrics[key] for key in keys} for name, one in searches.items()
    ]
