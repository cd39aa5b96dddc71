"""Runs many scenarios on one trace: here, on all cores when that pays, or on a cluster."""

import contextlib
import os
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from kvsim.simulation.metrics import Result
from kvsim.simulation.scenario import Scenario
from kvsim.sweep import workers
from kvsim.sweep.journal import Journal
from kvsim.sweep.runner import Interruption, Runner
from kvsim.sweep.shortcuts import without_replay
from kvsim_base.notes import Note
from kvsim_base.options import integer, option, options_of, switch, text
from kvsim_base.progress import ProgressMeter
from kvsim_traces.trace import Trace

_PROBE_S = 0.02  # how long a sweep runs before its length is judged


@dataclass(frozen=True)
class SweepOptions:
    """How a sweep is run. None of this changes a result."""

    jobs: int | None = option(None, integer(1, 1024), "Processes. Default: all cores, when that pays.", "Running")
    dask: str | None = option(None, text, "Run on the Dask cluster whose scheduler has this address.", "Running")
    resume: bool = option(True, switch, "Use the finished runs of a sweep that was interrupted.", "Running")
    progress: bool = option(True, switch, "Show the progress of long work.", "Running")


SWEEP_OPTIONS = options_of(SweepOptions)


class Sweep:
    def __init__(self, trace: Trace, running: SweepOptions, executor: Any = None) -> None:
        self.runner = Runner(trace)
        self.running = running
        self.notes: list[Note] = []
        self._executor = executor

    def run(self, scenarios: list[Scenario], label: str = "Simulating") -> list[Result]:
        results = without_replay(self.runner, scenarios)
        todo = {index: scenario for index, scenario in enumerate(scenarios) if index not in results}
        with (
            Journal(self.runner.trace, self.running.resume) as journal,
            ProgressMeter(label, self.running.progress) as meter,
        ):
            if kept := journal.recall(todo):
                self.notes.append(Note(f"Resumed: {len(kept)} of {len(scenarios)} runs are from an interrupted sweep."))
            results |= kept
            todo = {index: scenario for index, scenario in todo.items() if index not in kept}
            with contextlib.closing(self._finishing(todo, meter)) as finishing:
                for count, (index, result) in enumerate(finishing, 1):
                    results[index] = result
                    journal.keep(result)
                    meter.update(count / len(todo))
        return [results[index] for index in range(len(scenarios))]

    def _finishing(self, todo: dict[int, Scenario], meter: ProgressMeter) -> workers.Finishing:
        jobs = self.running.jobs
        if self.running.dask or self._executor is not None:
            yield from workers.on_cluster(self.runner.trace, todo, self._executor or self.running.dask)
            return
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        left = dict(todo)
        if (jobs or 1) == 1 or len(todo) == 1:
            with contextlib.suppress(Interruption):
                yield from self._here(left, meter, workers.PAYS_FROM_S if jobs is None and cores > 1 else np.inf)
        yield from workers.on_cores(self.runner, left, jobs or cores)

    def _here(self, left: dict[int, Scenario], meter: ProgressMeter, most_s: float) -> workers.Finishing:
        """Takes runs out of `left`, until it looks as if the rest would last longer than `most_s`."""
        runs, started_s = len(left), time.monotonic()

        def on_progress(done: int) -> None:
            this_run = done / min(len(self.runner.trace), scenario.settings.limit or np.inf)
            share, elapsed_s = (runs - len(left) + this_run) / runs, time.monotonic() - started_s
            meter.update(share)
            if len(left) > 1 and this_run < 0.5 and elapsed_s > _PROBE_S and elapsed_s * (1 - share) > most_s * share:
                raise Interruption

        for index, scenario in list(left.items()):
            result = self.runner.run(scenario, on_progress)
            del left[index]
            yield index, result
