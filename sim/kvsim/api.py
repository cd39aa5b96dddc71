"""The functions behind both the Python facade and the command line."""

from typing import Any

from kvsim.progress import ProgressMeter
from kvsim.results.break_even import break_even_document
from kvsim.results.comparison import Comparison
from kvsim.scenario import Scenario
from kvsim.settings import SETTINGS, expand
from kvsim.sweep import Runner
from kvsim_traces.errors import InputError
from kvsim_traces.load import load_trace
from kvsim_traces.reading.options import READING
from kvsim_traces.trace import Trace
from kvsim_traces.workloads import generate


def compare(
    trace: object = None,
    policies: object = None,
    capacities: object = None,
    *,
    progress: bool = True,
    **settings: object,
) -> Comparison:
    """Replays a trace, or the built-in workload, under each policy at each capacity.

    A policy is a name with options, a subclass of `Policy` or an instance. A capacity is text such as "40GiB". The
    other settings are the flags of `kvsim compare`, with underscores; give any of them a list to compare its values.
    """
    for name, value in (("policy", policies), ("capacity", capacities)):
        if value is not None and settings.setdefault(name, value) is not value:
            raise InputError(f"the {name} is given twice; keep one")
    reading = {name: settings.pop(name) for name in list(settings) if name in READING and name not in SETTINGS}
    scenarios = [Scenario(point) for point in expand(settings)]
    trace = _trace_of(trace, reading, scenarios[0].settings.seed)
    runner = Runner(trace)
    results = []
    with ProgressMeter("Simulating", progress) as meter:
        for index, scenario in enumerate(scenarios):
            requests = min(len(trace), scenario.settings.limit or len(trace))
            results.append(runner.run(scenario, lambda done: meter.update((index + done / requests) / len(scenarios))))  # noqa: B023
    return Comparison(trace, results)


def _trace_of(trace: object, reading: dict[str, object], seed: int) -> Trace:
    if not isinstance(trace, Trace | None):
        return load_trace(trace, seed=seed, **reading)
    if reading:
        raise InputError(f"{READING[next(iter(reading))].flag} is for reading a trace; name a trace's file beside it")
    return generate(seed=seed) if trace is None else trace


def break_even(**settings: object) -> dict[str, Any]:
    """For one model and GPU: the time to load prefixes of several lengths, and to compute them again.

    The settings are those of `compare`, one value each. The result is what `kvsim break-even --format json` prints.
    """
    points = expand({"policy": "lru", "capacity": "unlimited", "disk_capacity": "unlimited"} | settings)
    if len(points) > 1:
        raise InputError("the break-even is for one setup; give each setting one value")
    return break_even_document(Scenario(points[0]))
