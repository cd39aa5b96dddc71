"""Runs a baseline's comparison again."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator

from kvsim.analysis.points import resolve_all, run_study
from kvsim.analysis.stored_rows import settings_of_rows
from kvsim.config.earlier import earlier_values, with_learned_version
from kvsim.config.inputs import input_files
from kvsim.config.paths import folder_of, found_from
from kvsim.results.gate.baseline import STORED_TIMES, baseline_rows, read_baseline
from kvsim.results.gate.check import Check
from kvsim.results.gate.limits import Limits
from kvsim.results.gate.provenance import changes_between, provenance_of
from kvsim.results.goals.figures import TIME
from kvsim.results.goals.goals import GOAL_OPTIONS, Goals
from kvsim.results.goals.slo import OF_THE_TARGETS, Slo
from kvsim.results.study import Study
from kvsim.sweep import Sweep
from kvsim_base.errors import InputError
from kvsim_base.options import build
from kvsim_traces.load import load_trace
from kvsim_traces.trace import Trace
from kvsim_traces.workloads import generate


class Rerun:
    """A baseline that has been read and understood. Nothing long happens until `trace` and `run`.

    `slo` replaces the stored targets, and "none" drops them. With `updates`, no change is a fault.
    """

    def __init__(self, path: str | os.PathLike[str], limits: Limits, slo: object = None, updates: bool = False) -> None:
        self._path = path
        self._limits = limits
        self._updates = updates
        self._stored = read_baseline(path)
        folder = folder_of(path)
        with self._naming_the_baseline():
            self._reading = found_from(folder, {**self._stored.trace.options, "trace": self._stored.trace.paths})
            self._paths = self._reading.pop("trace")
            values = earlier_values() | found_from(folder, self._stored.settings)
            rows = [found_from(folder, row) for row in self._stored.results]
            self._grid = settings_of_rows(rows, values, self._stored.result_count)
            if not updates:
                self._grid = [with_learned_version(one, self._stored.learned_version) for one in self._grid]
            self._points = resolve_all(self._grid)
            self._goals = build(Goals, self._stored.goals)
        self._before = self._stored.results
        if slo is not None:
            self._replace_targets(slo)
        self._goals.check(self._grid)
        if not updates:
            self._refuse_metrics_not_stored()
        self.inputs = input_files(self._paths, self._reading, self._grid)
        """The files that the comparison reads, without the baseline itself."""

    def trace(self) -> Trace:
        """Reads or generates the trace, and checks that it is the one that was stored."""
        with self._naming_the_baseline():
            trace = load_trace(self._paths, **self._reading) if self._paths else generate(**self._reading)
            if not (self._updates or self._stored.trace.is_of(trace)):
                raise InputError(f"its trace, {trace.origin.name}, has changed; restore it, or accept it with --update")
        return trace

    def run(self, sweep: Sweep) -> tuple[Study, Check]:
        sweep.notes += self._limits.notes()
        with self._naming_the_baseline():
            now = provenance_of(self._grid, self._stored.settings)
            study = run_study(sweep, self._points, self._goals)
        has_new_trace = self._updates and not self._stored.trace.is_of(study.whole_trace)
        changes = changes_between(self._stored.provenance, now, self._stored.kvsim, has_new_trace)
        after = study.document() | {"results": baseline_rows(study)}
        return study, Check(str(self._path), self._before, after, self._limits, changes, self._updates)

    def _replace_targets(self, given: object) -> None:
        stored, self._goals = self._goals, dataclasses.replace(self._goals, slo=_read_slo(given))
        if _caps_on_times(stored) != _caps_on_times(self._goals):  # then other requests count as good
            self._before = [{key: row[key] for key in row if key not in OF_THE_TARGETS} for row in self._before]

    def _refuse_metrics_not_stored(self) -> None:
        """A rule on such a metric could never fail."""
        targets = self._goals.slo.targets if self._goals.slo else ()
        for metric in [*(limit.metric for limit in self._limits.named), *(target.metric for target in targets)]:
            if not any(metric in row for row in self._before):
                raise InputError(f"{self._path}: {self._why_it_lacks(metric)}")

    def _why_it_lacks(self, metric: str) -> str:
        if all(settings.mode == "sequential" for settings in self._grid) and TIME.fullmatch(metric):
            return f"it has no {metric}, as sequential mode has no times; save it again with --mode serving"
        if metric in OF_THE_TARGETS:
            return f"it has no {metric} for these targets; store them first, with --slo and --update"
        if metric in STORED_TIMES:
            return f"it is too old to have {metric}; store that first, with --update"
        if TIME.fullmatch(metric):
            return f"it has no {metric}; take the mean, p50, p90, p95 or p99, or put it in --slo and --update"
        return f"none of its results has {metric}; name a metric that they have, or save a comparison that has it"

    @contextlib.contextmanager
    def _naming_the_baseline(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self._path}: {error}") from None


def _read_slo(given: object) -> Slo | None:
    slo: Slo | None = GOAL_OPTIONS["slo"].read(None if given == "none" else given)
    return slo


def _caps_on_times(goals: Goals) -> set[tuple[str, float]] | None:
    return {(target.time, target.limit) for target in goals.slo.targets if target.time} if goals.slo else None
