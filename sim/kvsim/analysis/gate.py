"""Runs a baseline's comparison again."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import Any

from kvsim.analysis.points import resolve_all, run_study
from kvsim.config.inputs import input_files
from kvsim.config.paths import folder_of, found_from
from kvsim.config.settings import SETTINGS, Settings
from kvsim.config.settings.cache import load_policy
from kvsim.results.baseline import read_baseline
from kvsim.results.gate import Check
from kvsim.results.study import Study
from kvsim.simulation.grid import expand
from kvsim.sweep import Sweep
from kvsim_base.errors import InputError
from kvsim_base.options import UNDECLARED
from kvsim_policies import POLICIES
from kvsim_traces.load import load_trace
from kvsim_traces.trace import Trace
from kvsim_traces.workloads import generate

_MISMATCH = "its settings and its results do not match; save it again with --save-baseline"


class Rerun:
    """A baseline that has been read and understood. Nothing long happens until `trace` and `run`."""

    def __init__(self, path: str | os.PathLike[str], updates: bool = False) -> None:
        self._path = path
        self._stored = read_baseline(path)
        folder = folder_of(path)
        with self._naming_the_baseline():
            self._reading = found_from(folder, {**self._stored.trace.options, "trace": self._stored.trace.paths})
            self._paths = self._reading.pop("trace")
            earlier = {name: one.before for name, one in SETTINGS.items() if one.before is not UNDECLARED}
            grid = expand(earlier | found_from(folder, self._stored.settings))
            if self._stored.learned_version == 1 and not updates:
                grid = [_with_first_learned(settings) for settings in grid]
            self._points = resolve_all(_points_of([found_from(folder, row) for row in self._stored.results], grid))
        self.inputs = input_files(self._paths, self._reading, grid)
        """The files that the comparison reads, without the baseline itself."""

    def trace(self, may_have_changed: bool) -> Trace:
        """Reads or generates the trace, and checks that it is the one that was stored."""
        stored = self._stored.trace
        with self._naming_the_baseline():
            trace = load_trace(self._paths, **self._reading) if self._paths else generate(**self._reading)
            if not (may_have_changed or stored.is_of(trace)):
                raise InputError(f"its trace, {trace.origin.name}, has changed; restore it, or accept it with --update")
        return trace

    def run(self, sweep: Sweep, max_drop: float) -> tuple[Study, Check]:
        with self._naming_the_baseline():
            study = run_study(sweep, self._points)
        return study, Check(str(self._path), self._stored.results, study.document(), max_drop)

    @contextlib.contextmanager
    def _naming_the_baseline(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self._path}: {error}") from None


def _with_first_learned(settings: Settings) -> Settings:
    """Puts the first version of `learned` in the place of today's, under the same label."""
    first = {}
    for name in ("policy", "cpu_policy"):
        plugin = getattr(settings, name)
        if type(plugin.prototype).__module__ == POLICIES["learned"].partition(":")[0]:
            label = f"kvsim_policies.learned.first.policy:Learned:history={plugin.prototype.history}"
            first[name] = dataclasses.replace(plugin, prototype=load_policy(label).prototype)
    return dataclasses.replace(settings, **first)


def _points_of(rows: list[dict[str, Any]], grid: list[Settings]) -> list[Settings]:
    """Finds the settings of each stored row. Defaults differ by engine and GPU, so rows may skip some combinations."""
    plain = [settings.plain() for settings in grid]
    varied = [name for name in SETTINGS if name == "policy" or len({values[name] for values in plain}) > 1]
    by_labels = {tuple(values[name] for name in varied): point for values, point in zip(plain, grid, strict=True)}
    if any(row.keys() & SETTINGS.keys() != set(varied) for row in rows):
        raise InputError(_MISMATCH)
    wanted = [tuple(row[name] for name in varied) for row in rows]
    if {"engine", "gpu"} & set(varied):
        is_whole = all({row[name] for row in rows} == {values[name] for values in plain} for name in varied)
    else:
        is_whole = set(wanted) >= by_labels.keys()
    if not is_whole or not set(wanted) <= by_labels.keys():
        raise InputError(_MISMATCH)
    return [by_labels[labels] for labels in wanted]
