"""Turns the command that launches a server into settings. A new engine's line is one file and an entry here."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from kvsim.server_lines.arguments import Arguments
from kvsim.server_lines.launch import Dialect, Launch
from kvsim.server_lines.sglang import SGLANG
from kvsim.server_lines.shell import Word, commands
from kvsim.server_lines.vllm import VLLM
from kvsim_base.errors import InputError
from kvsim_base.notes import Note
from kvsim_base.options import text
from kvsim_base.sources import open_source

_DIALECTS = VLLM, SGLANG
_FIRST_WORDS = "vllm", "sglang", "python", "python3", "docker"
_ONLY_MENTION = "echo", "printf", "pkill", "pgrep", "grep"
_ENGINE_VARIABLE = re.compile(r"(?:--env=)?((?:VLLM|SGLANG)_[A-Z0-9_]+)=")


def read_server(server: object, given: Mapping[str, object]) -> Launch:
    """Reads a launch line, or a file that holds one. The result has no setting that is among those `given`."""
    if not isinstance(server, str | os.PathLike) or not str(server).strip():
        raise InputError('--server takes one launch line, such as "vllm serve MODEL", or the path of a script')
    script, name, launch = text(server).removeprefix("\ufeff"), "--server", Launch(given)
    is_file = isinstance(server, os.PathLike) or os.path.isfile(script) or not re.search(r"[\s=]", script)
    if script in _FIRST_WORDS and not os.path.isfile(script):
        raise InputError(f'--server {script}: put the whole launch line in quotes, as in --server "vllm serve MODEL"')
    if is_file:
        source = open_source(script)
        launch.files.append(script)
        launch.folder = Path(script).expanduser().parent
        script, name = source.text(), source.name

    def place(word: Word) -> str:
        return f"{name}, line {word.line}" if is_file else name

    parsed = list(commands(script))
    launches = list(_launches(parsed))
    if not launches:
        raise InputError(
            f"{name}: holds no `vllm serve` or `python -m sglang.launch_server`; give such a line or file. From a "
            'Compose file, a Dockerfile or a manifest, copy the arguments into --server "vllm serve ARGUMENTS"'
        )
    if len(launches) > 1:
        raise InputError(f"{name}: launches {len(launches)} servers; keep one, and set --replicas for a fleet")
    dialect, words = launches[0]
    for word in words:
        if not word.is_whole:
            raise InputError(f"{place(word)}: a quote is never closed; close it")
    arguments = Arguments(dialect, launch)
    arguments.read(words, place)
    launch.ignored += [found[1] for one in parsed for word in one if (found := _ENGINE_VARIABLE.match(word.text))]
    _apply(dialect, arguments, launch)
    if "model" not in {**launch.settings, **given}:
        raise InputError(f"{name}: names no model; put it before the line's flags, or give --model")
    return launch


def _launches(parsed: list[list[Word]]) -> Iterator[tuple[Dialect, list[Word]]]:
    """Yields the engine and its own arguments, for each command that starts one."""
    for words in parsed:
        plain = [re.sub(r"\s", "_", word.text) for word in words]
        for dialect in _DIALECTS:
            start = re.search(rf"(?:^|[ /])(?:{dialect.start})(?= |$)", " ".join(plain))
            if start and plain[0] not in _ONLY_MENTION:
                yield dialect, words[start.string.count(" ", 0, start.end()) + 1 :]


def _apply(dialect: Dialect, arguments: Arguments, launch: Launch) -> None:
    launch.settings |= dialect.defaults
    for key, rule in dialect.rules.items():
        if key in arguments.flags and rule.setting not in launch.given:
            rule.apply(launch, arguments.flags[key])
    launch.settings = {name: value for name, value in launch.settings.items() if name not in launch.given}
    if doubtful := [name for name in dict.fromkeys(launch.ignored) if not dialect.is_harmless(name)]:
        launch.notes.append(Note(f"Ignored in {dialect.title}'s launch line: {', '.join(doubtful)}."))
    launch.notes = list(dict.fromkeys(launch.notes))
