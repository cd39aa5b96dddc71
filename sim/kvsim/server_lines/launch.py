"""A server's launch while its flags are turned into settings, and the kinds of rule that do so.

A line may hold secrets, so no message quotes the value of a flag that kvsim does not model.
"""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from kvsim.config.settings import SETTINGS, values_of
from kvsim.server_lines.shell import VARIABLE
from kvsim_base.errors import InputError, brief
from kvsim_base.notes import Note, warning
from kvsim_base.options import Parser, switch


@dataclass
class Flag:
    """One flag of the line. A bare flag has the value True, and one with dotted keys has a dict."""

    name: str
    value: Any
    place: str

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.place}: {self.name} {cause}")

    def read(self, parse: Parser, value: object = None) -> Any:
        """Checks the flag's value, or one from inside it."""
        value = self.value if value is None else value
        self._refuse_variables(value)
        try:
            return parse(value)
        except InputError as error:
            raise InputError(f"{self.place}: {error}") from None
        except ValueError as error:
            raise self.error(f"has no value: {error}" if value is True else f"{brief(value)}: {error}") from None

    def table(self) -> dict[str, Any]:
        """Returns the value of a flag that takes JSON."""
        try:
            table = json.loads(self.value) if isinstance(self.value, str) else self.value
        except (ValueError, RecursionError):
            table = None
        if isinstance(table, dict):
            return table
        self._refuse_variables(self.value)
        raise self.error("""is no JSON object; write it in single quotes, as in '{"key": 1}'""")

    def _refuse_variables(self, value: object) -> None:
        if variable := VARIABLE.search(str(value)):
            raise self.error(
                f"holds {variable[0]}, which kvsim does not expand; write its value, or give kvsim's own flag"
            )


@dataclass
class Launch:
    """Gathers what a line amounts to. `given` holds the user's own settings, which win over it."""

    given: Mapping[str, object]
    settings: dict[str, object] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    folder: Path = Path()

    def set(self, name: str, flag: Flag, value: object = None) -> None:
        if name not in self.given:
            self.settings[name] = [flag.read(SETTINGS[name].parse, value)]  # in a list, a comma splits nothing

    def values(self, name: str) -> list[Any]:
        """Returns a setting's values in force: the user's, or else the line's so far, or else the default."""
        return values_of(SETTINGS[name], self.given.get(name, self.settings.get(name)))

    def one(self, name: str, flag: Flag) -> Any:
        """Returns the value in force of a setting on which this flag's meaning depends."""
        first, *others = self.values(name)
        if others:
            raise flag.error(f"depends on {SETTINGS[name].flag}, which has several values; give one, or drop the flag")
        return first

    def path(self, name: str) -> str:
        """Looks for a file beside the script that names it, and else from the current folder."""
        return str(self.folder / name) if self.folder != Path() and os.path.exists(self.folder / name) else name

    def warn(self, flag: Flag, subject: str) -> None:
        text = f"the server's {flag.name} is ignored, and would change the results: kvsim does not model {subject}."
        self.notes.append(warning(text))

    def ask_for_policy(self, name: str, variable: str) -> None:
        """For a line of `kvsim deploy`. Its variable is not read, as it may name code, and a line runs nothing."""
        if name not in self.given:
            text = f"the server runs the policy that {variable} names, and LRU is simulated; give that policy as"
            self.notes.append(warning(f"{text} {SETTINGS[name].flag}."))


@dataclass(frozen=True)
class Rule:
    """What one of an engine's flags means. It is skipped if the user gave the `setting` that it decides."""

    apply: Callable[[Launch, Flag], None]
    setting: str | None = None
    values: int | None = 1
    """How many words follow the flag. None is any number."""


@dataclass(frozen=True)
class Dialect:
    """How one engine is launched."""

    title: str
    start: str
    """A pattern for the words that come just before the engine's own arguments."""
    defaults: Mapping[str, object]
    rules: Mapping[str, Rule]
    """By the spellings of each flag, with spaces between them. They are applied in this order."""
    harmless: str
    """Patterns, with spaces between them, for the flags and variables that are known not to bear on the results."""
    shorthands: Mapping[str, str] = field(default_factory=dict)
    """Flags that stand for one key of a flag that takes JSON."""

    def is_harmless(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.harmless.split())


def sets(name: str, convert: Parser = lambda value: value) -> Rule:
    return Rule(lambda launch, flag: launch.set(name, flag, flag.read(convert)), name)


def switches(name: str, on: object = True, off: object = False) -> Rule:
    return Rule(lambda launch, flag: launch.set(name, flag, on if flag.read(switch) else off), name, values=0)


def unmodelled(subject: str, unless: str = "false", values: int | None = 1) -> Rule:
    """Warns of a flag that changes a server's results, unless it has one of the values at which it does nothing."""

    def apply(launch: Launch, flag: Flag) -> None:
        if str(flag.value).lower() not in unless.split():
            launch.warn(flag, subject)

    return Rule(apply, values=values)
