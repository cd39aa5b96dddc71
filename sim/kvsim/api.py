"""The functions behind both the Python facade and the command line."""

import os
from typing import TypeAlias

from kvsim.progress import ProgressMeter
from kvsim.results.comparison import Comparison
from kvsim.scenario import Scenario
from kvsim.settings import expand
from kvsim.sweep import Runner
from kvsim_traces.errors import InputError
from kvsim_traces.load import load_trace
from kvsim_traces.trace import Trace
from kvsim_traces.workloads import generate

TraceLike: TypeAlias = Trace | str | os.PathLike[str] | None


def compare(
    trace: TraceLike = None,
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
    scenarios = [Scenario(point) for point in expand(settings)]
    if not isinstance(trace, Trace):
        trace = generate(seed=scenarios[0].settings.seed) if trace is None else load_trace(trace)
    runner = Runner(trace)
    results = []
    with ProgressMeter("Simulating", progress) as meter:
        for index, scenario in enumerate(scenarios):
            requests = min(len(trace), scenario.settings.limit or len(trace))
            results.append(runner.run(scenario, lambda done: meter.update((index + done / requests) / len(scenarios))))  # noqa: B023
    return Comparison(trace, results)
