"""A comparison between the checking of its options and its run."""

import os
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from kvsim.analysis.load import at_their_loads
from kvsim.analysis.points import resolve_all, run_study
from kvsim.analysis.sizing import capacity_range, sizing_rows
from kvsim.api.comparison import Comparison
from kvsim.config.idle import idle_warnings
from kvsim.config.inputs import input_files
from kvsim.config.settings import SETTINGS
from kvsim.results.curve_study import CurveStudy
from kvsim.results.goals.goals import GOAL_OPTIONS, Goals
from kvsim.results.study import Study
from kvsim.simulation.grid import expand
from kvsim.simulation.scenario import Scenario
from kvsim.simulation.simulate import ceiling_tokens
from kvsim.simulation.split import Split
from kvsim.sweep import SWEEP_OPTIONS, Sweep, SweepOptions
from kvsim_base.errors import InputError
from kvsim_base.notes import Note, warning
from kvsim_base.options import Option, build, integer, number, text
from kvsim_traces.load import load_trace
from kvsim_traces.reading.options import READING
from kvsim_traces.trace import Trace
from kvsim_traces.workloads import generate

TARGET = Option("target", None, number(1e-6, 1), "Size each policy's cache for this share of the ceiling.", "Curve")
POINTS = Option("points", 12, integer(2, 1000), "How many capacities, unless --capacity lists them.", "Curve")
SERVER = Option("server", None, text, "A vLLM or SGLang launch line, or a script with one. Other flags win.", "Server")
_SIZES = {"replicas", "dp", "prefill_replicas", "speedup", "load", "sessions"}
"""With any of these, a user has chosen how large or how busy the fleet is."""


def _names(value: object) -> tuple[str, ...]:
    given = value if isinstance(value, list | tuple) else text(value).split(",")
    return tuple(text(name).strip() for name in given)


BY = Option("by", None, _names, "Split the results by an attribute, such as tenant, or by several.", "Output")


class Served(NamedTuple):
    """What a launch line adds to a user's options."""

    settings: dict[str, object]
    notes: list[Note]
    files: list[str]


def with_server(options: Mapping[str, object]) -> tuple[dict[str, object], Served]:
    """Takes `server` out of these options. Returns the rest, and what the launch line adds to them."""
    given = dict(options)
    if (server := given.pop(SERVER.name, None)) is None:
        return given, Served({}, [], [])
    from kvsim.server_lines import read_server

    launch = read_server(server, given)
    return given, Served(launch.settings, launch.notes, launch.files)


class Experiment:
    """Making one checks the options and finds the input files. Reading the trace, which may take long, waits."""

    defaults: ClassVar[dict[str, object]] = {}
    """Settings that hold unless the user or a launch line gives them."""
    returns: ClassVar[type[Comparison]] = Comparison

    def __init__(self, trace: object, options: Mapping[str, object], executor: Any = None, by: object = None) -> None:
        self._by = BY.read(by)
        options, launch = with_server(options)
        running = {name: value for name, value in options.items() if name in SWEEP_OPTIONS}
        self._reading = {name: value for name, value in options.items() if name in READING and name not in SETTINGS}
        goals = {name: value for name, value in options.items() if name in GOAL_OPTIONS}
        given = {name: value for name, value in options.items() if name not in running | self._reading | goals}
        if "load" in given and (rival := given.keys() & {"speedup", "sessions"}):
            raise InputError(f"--load and --{rival.pop()} both set how busy the fleet is; keep one")
        self._chose_size = not _SIZES.isdisjoint(launch.settings | given)
        self._grid = expand(self.defaults | launch.settings | given)
        self._points = resolve_all(self._grid)
        self.goals = build(Goals, goals)
        self.goals.check(self._grid)
        self._running = build(SweepOptions, running)
        self._notes = launch.notes + idle_warnings(given, self._grid)
        self._source = trace
        self._executor = executor
        if self._reading and isinstance(trace, Trace | None):
            flag = READING[next(iter(self._reading))].flag
            raise InputError(f"{flag} is for reading a trace; name a trace's file beside it")
        if isinstance(trace, Trace):
            self.inputs = input_files(trace.origin.paths, trace.origin.options, self._grid)
        else:
            self.inputs = input_files(trace if isinstance(trace, list | tuple) else [trace], self._reading, self._grid)
        self.inputs += [os.path.abspath(os.path.expanduser(file)) for file in launch.files]

    def run(self) -> Comparison:
        sweep = self._sweep()
        split = Split(sweep.runner.trace, self._by) if self._by else None  # it may be refused, so it comes first
        study = self._study(sweep)
        if split:
            replay_input = sweep.runner.replay_input
            study.add_split(split, lambda result: ceiling_tokens(replay_input(result.settings), result.scenario))
        is_swamped = bool(study.succeeded) and all(result.is_overloaded for result in study.succeeded)
        return self.returns(study, sweep, self.inputs, needs_fitting=is_swamped and not self._chose_size)

    def _study(self, sweep: Sweep) -> Study:
        return run_study(sweep, at_their_loads(sweep, self._points), self.goals)

    def _sweep(self) -> Sweep:
        """Gets the trace, and prepares to run on it."""
        trace, seed, notes = self._source, self._grid[0].seed, list(self._notes)
        if not isinstance(trace, Trace):
            reading: Any = self._reading | {"seed": seed, "progress": self._running.progress}
            trace = generate(seed=seed) if trace is None else load_trace(trace, **reading)
            if any(settings.seed != seed for settings in self._grid):
                text = f"all rows replay one trace, made or read with seed {seed}; the other seeds reach only the "
                notes.append(warning(text + "policies. To vary the trace, run each seed on its own."))
        sweep = Sweep(trace, self._running, self._executor)
        sweep.notes += notes
        return sweep


class CurveExperiment(Experiment):
    """A comparison over capacities, which are chosen from the trace unless they are given."""

    def __init__(self, trace: object, options: Mapping[str, object], executor: Any = None, by: object = None) -> None:
        rest = {"mode": "sequential", "capacity": "unlimited", **options}
        self._target = TARGET.read(rest.pop("target", None))
        self._count = POINTS.read(rest.pop("points", POINTS.default))
        if self._target and "load" in options:
            raise InputError("--load would give each capacity its own rate, and --target needs one; give a --speedup")
        self._chooses_capacities = "capacity" not in options
        super().__init__(trace, rest, executor, by)

    def _study(self, sweep: Sweep) -> Study:
        points = self._points
        if self._chooses_capacities:
            possible = [point.settings for point in points if isinstance(point, Scenario)]
            sizes = capacity_range(sweep, possible, self._count)
            points = resolve_all(settings.changed(capacity=size) for size in sizes for settings in self._grid)
        rows = run_study(sweep, at_their_loads(sweep, points)).points
        study = CurveStudy(sweep.runner.trace, rows, sweep.notes, self.goals)
        if self._target:
            study.target, study.sizing = self._target, tuple(sizing_rows(sweep, study, self._target))
        return study
