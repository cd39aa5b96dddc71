"""Writes settings as the command line that gives them."""

import os
import shlex
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from kvsim.config.settings import Settings
from kvsim.simulation.grid import expand
from kvsim_base.options import options_of
from kvsim_traces.trace import Trace
from kvsim_traces.workloads import WorkloadOptions

Values: TypeAlias = dict[str, list[Any]]
"""For each flag, the values that it takes."""
_SETS_DEFAULTS = "engine", "gpu", "dp"


def values_in(grid: Iterable[Settings]) -> Values:
    """Lists the distinct values that each setting takes in a grid."""
    plain = [settings.plain() for settings in grid]
    return {name: list(dict.fromkeys(row[name] for row in plain)) for name in plain[0]}


def without_defaults(values: Values) -> Values:
    """Leaves out the settings that have their defaults, some of which depend on the engine, the GPU and --dp."""
    leading = {name: values[name] for name in _SETS_DEFAULTS}
    plain_defaults = values_in(expand({}))
    defaults = values_in(expand(leading)) | {name: plain_defaults[name] for name in leading}
    return {name: given for name, given in values.items() if given != defaults[name]}


def command_line(command: str, trace: Trace, values: Values, others: Mapping[str, object]) -> str:
    """`others` are flags with one value. A made-up trace other than the built-in one gets a line that makes it."""
    origin, lines = trace.origin, []
    flags = values | _single(others)
    if not origin.is_generated:
        paths = [min(os.path.relpath(path), path, key=len) for path in origin.paths] or ["TRACE"]
        flags = _single({name: value for name, value in origin.options.items() if value or name != "seed"}) | flags
    elif _is_built_in(trace, seed=values.get("seed", [0])[0]):
        paths = []
    else:
        paths = ["trace.parquet"]
        lines.append(["kvsim", "generate", *_flags(_single(origin.options)), "--out", *paths])
    lines.append(["kvsim", command, *paths, *_flags(flags)])
    return "\n".join(map(shlex.join, lines))


def _is_built_in(trace: Trace, seed: int) -> bool:
    """Tells whether a command that names no trace makes this one."""
    defaults = {name: one.default for name, one in options_of(WorkloadOptions).items()}
    return trace.origin.options.items() <= (defaults | {"seed": seed}).items()


def _single(options: Mapping[str, object]) -> Values:
    return {name: [value] for name, value in options.items()}


def _flags(options: Values) -> list[str]:
    words = []
    for name, values in options.items():
        flag = name.replace("_", "-")
        if len(values) == 1 and isinstance(values[0], bool):
            words.append(f"--{flag}" if values[0] else f"--no-{flag}")
        else:
            items = [f"{k}={v}" for k, v in values[0].items()] if isinstance(values[0], dict) else values
            words += [f"--{flag}", ",".join("none" if item is None else str(item) for item in items)]
    return words
