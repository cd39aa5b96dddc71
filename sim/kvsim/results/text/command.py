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
_WITH_DEFAULTS_OF_THEIR_OWN = "engine", "gpu", "dp"


def values_in(grid: Iterable[Settings]) -> Values:
    plain = [settings.plain() for settings in grid]
    return {name: list(dict.fromkeys(row[name] for row in plain)) for name in plain[0]}


def without_defaults(values: Values) -> Values:
    leading = {name: values[name] for name in _WITH_DEFAULTS_OF_THEIR_OWN}
    defaults = values_in(expand(leading)) | {name: values_in(expand({}))[name] for name in leading}
    return {name: given for name, given in values.items() if given != defaults[name]}


def command_line(command: str, trace: Trace, values: Values, others: Mapping[str, object]) -> str:
    """`others` are flags with one value. A made-up trace other than the built-in one gets a line that makes it."""
    origin, lines = trace.origin, []
    flags = values | {name: [value] for name, value in others.items()}
    if origin.is_generated:
        built_in = {name: one.default for name, one in options_of(WorkloadOptions).items()}
        is_built_in = origin.options.items() <= (built_in | {"seed": values.get("seed", [0])[0]}).items()
        paths = [] if is_built_in else ["trace.parquet"]
        if paths:
            lines = [["kvsim", "generate", *_flags({k: [v] for k, v in origin.options.items()}), "--out", *paths]]
    else:
        paths = [min(os.path.relpath(path), path, key=len) for path in origin.paths] or ["TRACE"]
        flags = {name: [value] for name, value in origin.options.items() if value or name != "seed"} | flags
    return "\n".join(map(shlex.join, [*lines, ["kvsim", command, *paths, *_flags(flags)]]))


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
