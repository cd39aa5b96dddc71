"""The command line that gives a study again."""

import os
import shlex
from typing import Any

from kvsim.config.settings import SETTINGS
from kvsim.results.study import Study


def report_command(study: Study) -> str:
    origin = study.whole_trace.origin
    generated = origin.is_generated
    made_up = {key: value for key, value in origin.options.items() if generated}
    paths = [os.path.relpath(path) for path in origin.paths] or ["trace.parquet" if generated else "TRACE"]
    settings = {name: values for name, values in study.values.items() if values != [SETTINGS[name].default]}
    reading = {} if generated else {name: [value] for name, value in origin.options.items() if value or name != "seed"}
    target = {"target": [study.sizing["target"]]} if study.sizing and study.sizing["target"] else {}
    settings |= {"mode": study.values["mode"]} if study.sizing else {}  # a curve's default is another
    by = {"by": study.split["by"]} if study.split else {}
    words = ["kvsim", "curve" if study.sizing else "compare", *paths, *_flags(reading | settings | target | by)]
    generate = ["kvsim", "generate", *_flags({key: [value] for key, value in made_up.items()}), "--out", *paths]
    command = shlex.join([*words, "--report", "report.html"])
    return f"{shlex.join(generate)}\n{command}" if generated else command


def _flags(options: dict[str, list[Any]]) -> list[str]:
    words = []
    for name, values in options.items():
        flag = name.replace("_", "-")
        if len(values) == 1 and isinstance(values[0], bool):
            words.append(f"--{flag}" if values[0] else f"--no-{flag}")
        else:
            items = [f"{k}={v}" for k, v in values[0].items()] if isinstance(values[0], dict) else values
            words += [f"--{flag}", ",".join("none" if item is None else str(item) for item in items)]
    return words
