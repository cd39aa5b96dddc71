"""Finds each scenario's result in the cheapest way: by a shortcut, in the journal, or by simulating it."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterable
from typing import Any

from kvsim.config.settings import Settings
from kvsim.simulation.result import Result
from kvsim.simulation.scenario import Scenario
from kvsim.sweep import clusters, workers
from kvsim.sweep.journal import resumable
from kvsim.sweep.options import SweepOptions
from kvsim.sweep.runner import Interruption, Runner
from kvsim.sweep.shortcuts import without_replay
from kvsim.sweep.tasks import Finishing
from kvsim_base.notes import Note, warning
from kvsim_base.progress import ProgressMeter
from kvsim_traces.trace import Trace

_PROBE_S = 0.02  # how long a sweep runs before its length is judged


class Sweep:
    """Simulates scenarios on one trace. `notes` collects what the user should be told about that."""

    def __init__(self, trace: Trace, running: SweepOptions, executor: Any = None) -> None:
        self.runner = Runner(trace)
        self.running = running
        self.notes: list[Note] = []
        self._executor = executor

    def quietly(self) -> "Sweep":
        """Returns another sweep of the trace that shows no progress, for a search that shows its own."""
        return Sweep(self.runner.trace, dataclasses.replace(self.running, progress=False), self._executor)

    def run(self, scenarios: list[Scenario], label: str = "Simulating") -> list[Result]:
        """Returns a result for each scenario, in their order. `label` heads the progress bar."""
        trace = self.runner.trace
        self.notes += plugin_warnings(scenario.settings for scenario in scenarios)
        results = without_replay(self.runner, scenarios)
        todo = {index: scenario for index, scenario in enumerate(scenarios) if index not in results}
        with resumable() as journal, ProgressMeter(label, self.running.progress) as meter:
            if self.running.resume and (kept := journal.recall(trace, todo)):
                count = f"{len(kept)} of {len(scenarios)}"
                self.notes.append(Note(f"Resumed: {count} simulations are from an interrupted sweep."))
                results |= kept
                todo = {index: scenario for index, scenario in todo.items() if index not in kept}
            with contextlib.closing(self._simulate(todo, meter)) as finishing:
                for finished, (index, result) in enumerate(finishing, 1):
                    results[index] = result
                    journal.keep(trace, result)
                    meter.update(finished / len(todo))
        return [results[index] for index in range(len(scenarios))]

    def _simulate(self, todo: dict[int, Scenario], meter: ProgressMeter) -> Finishing:
        jobs = self.running.jobs
        if self.running.dask or self._executor is not None:
            yield from clusters.on_cluster(self.runner.trace, todo, self._executor or self.running.dask)
            return
        cores = workers.cores()
        left = dict(todo)
        if (jobs or 1) == 1 or len(todo) == 1:
            most_s = workers.PAYS_FROM_S if jobs is None and cores > 1 else math.inf
            with contextlib.suppress(Interruption):
                yield from self._in_this_process(left, meter, most_s)
        yield from workers.on_cores(self.runner, left, jobs or cores)

    def _in_this_process(self, left: dict[int, Scenario], meter: ProgressMeter, most_s: float) -> Finishing:
        """Takes scenarios out of `left`, until it looks as if the rest would last longer than `most_s`."""
        total, started_s = len(left), time.monotonic()

        def on_progress(requests_done: int) -> None:
            of_this = requests_done / min(len(self.runner.trace), scenario.settings.limit or math.inf)
            of_all, elapsed_s = (total - len(left) + of_this) / total, time.monotonic() - started_s
            meter.update(of_all)
            is_long = elapsed_s > _PROBE_S and elapsed_s * (1 - of_all) > most_s * of_all
            if is_long and len(left) > 1 and of_this < 0.5:
                raise Interruption

        for index, scenario in list(left.items()):
            result = self.runner.run(scenario, on_progress)
            del left[index]
            yield index, result


def plugin_warnings(grid: Iterable[Settings]) -> list[Note]:
    """Lists what was found amiss in the user's policies and routers when they were loaded."""
    plugins = dict.fromkeys(plugin for settings in grid for plugin in settings.plugins())
    return [warning(text) for plugin in plugins for text in plugin.warnings]
