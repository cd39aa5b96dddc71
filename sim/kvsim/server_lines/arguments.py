"""Reads an engine's arguments as its own parser does, and those in the file that `--config` names."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from kvsim.server_lines.launch import Dialect, Flag, Launch
from kvsim.server_lines.shell import VARIABLE, Word
from kvsim_base.errors import InputError
from kvsim_base.notes import warning
from kvsim_base.options import text
from kvsim_base.sources import open_source

_FLAG = re.compile(r"(--[A-Za-z][\w-]*|-[A-Za-z]{1,3}\d?)((?:\.[\w+-]+)*)(?:=(.*))?", re.DOTALL)
_CONFIG = "--config"


class Arguments:
    """Holds the flags that a dialect has rules for, under the keys of those rules. The rest are noted as ignored."""

    def __init__(self, dialect: Dialect, launch: Launch) -> None:
        self.flags: dict[str, Flag] = {}
        self._dialect = dialect
        self._launch = launch
        self._keys = {name: key for key in [*dialect.rules, _CONFIG] for name in key.split()}

    def read(self, words: list[Word], place: Callable[[Word], str]) -> None:
        starts = [index for index, word in enumerate(words) if _FLAG.fullmatch(word.text)]
        loose = words[: starts[0]] if starts else list(words)
        for start, end in zip(starts, [*starts[1:], len(words)], strict=False):
            loose += self._take(words[start], words[start + 1 : end], place(words[start]))
        if loose and self._keys["--model"] not in self.flags:
            model = loose.pop(0)
            self._add("--model", model.text, place(model))
        for word in loose:
            if not VARIABLE.match(word.text):
                raise InputError(f"{place(word)}: a word belongs to no flag; put quotes around a value with spaces")
            self._launch.notes.append(warning("a variable on the launch line may hold flags, which kvsim cannot see."))
        if config := self.flags.pop(_CONFIG, None):
            self._read_config(self._launch.path(config.read(text)))

    def _take(self, word: Word, following: list[Word], place: str) -> list[Word]:
        """Adds one flag, and returns the words after it that are not its value."""
        name, equals, value = word.text.partition("=")
        if equals:
            self._add(name, value, place)
            return following
        rule = self._dialect.rules.get(self._key(name.partition(".")[0].replace("_", "-")) or "")
        count = rule.values if rule else None
        if following and (count != 0 or following[0].text.lower() in ("true", "false")):
            self._add(name, following[0].text, place)
            return [other for other in following[1:] if count is not None or VARIABLE.match(other.text)]
        self._add(name, True, place)
        return following

    def _key(self, name: str) -> str | None:
        """Finds a flag's rule. As in argparse, a long flag may be cut short while only one begins that way."""
        name = name.replace("--no-", "--", 1)
        longer = {key for known, key in self._keys.items() if name.count("-") > 2 and known.startswith(name)}
        return self._keys.get(name) or (longer.pop() if len(longer) == 1 else None)

    def _add(self, typed: str, value: Any, place: str) -> None:
        name, *path = self._dialect.shorthands.get(typed.replace("_", "-"), typed).split(".")
        name = name.replace("_", "-")
        if (key := self._key(name)) is None:
            self._launch.ignored.append(name)
            return
        if name.startswith("--no-"):
            value = str(value).lower() != "true"
        if path:
            whole = inner = self.flags[key].table() if key in self.flags else {}
            for part in path[:-1]:
                inner[part] = Flag(name, inner.get(part, {}), place).table()
                inner = inner[part]
            inner[path[-1]], value = value, whole
        self.flags[key] = Flag(name, value, place)

    def _read_config(self, path: str) -> None:
        """The line's own flags win over the file's."""
        source = open_source(path)
        try:
            table = msgspec.yaml.decode(source.text(), type=dict[str, Any])
        except (msgspec.MsgspecError, RecursionError):
            raise source.error("is no YAML mapping; write one `flag: value` a line") from None
        typed, self.flags = self.flags, {}
        for name, value in table.items():
            if value is not None and value is not False:  # the engines pass over these
                self._add(f"--{name}", value, source.name)
        self.flags |= typed
        self._launch.files.append(path)
