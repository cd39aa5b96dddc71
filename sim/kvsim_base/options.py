"""Declares an option once, as a dataclass field, for its flag, its TOML key and its Python argument."""

import dataclasses
import math
import os
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from kvsim_base.errors import InputError, brief, unknown

T = TypeVar("T")
Parser = Callable[[Any], Any]
"""Takes text or a Python value; raises ValueError with what it expected."""
UNDECLARED: Any = object()


@dataclasses.dataclass(frozen=True)
class Condition(Generic[T]):
    """Something that must be true of the other options before an option has any effect."""

    wording: str
    """Completes the sentence "It needs ..."."""
    holds: Callable[[T], object]


@dataclasses.dataclass(frozen=True)
class Option:
    """One declared option. `option` explains the fields."""

    name: str
    default: Any
    parse: Parser
    help: str
    group: str
    needs: tuple[Condition[Any], ...] = ()
    basic: Any = UNDECLARED
    harmless: bool = False
    before: Any = UNDECLARED
    aliases: tuple[str, ...] = ()
    repeats: bool = False
    """Whether its flag may be given several times, which is the same as joining the values with commas."""

    def unmet(self, values: object) -> list[Condition[Any]]:
        """Lists the conditions that keep this option from acting among these values."""
        return [condition for condition in self.needs if not condition.holds(values)]

    @property
    def flag(self) -> str:
        return self.flags[0]

    @property
    def flags(self) -> list[str]:
        return ["--" + name.replace("_", "-") for name in (self.name, *self.aliases)]

    @property
    def short_flags(self) -> list[str]:
        return ["-o"] if self.name == "out" else []

    @property
    def placeholder(self) -> str:
        """What stands for the value in a command's help, as far as the parser says."""
        return getattr(self.parse, "placeholder", "VALUE")

    def read(self, value: object) -> Any:
        if value is None and self.default is None:
            return None
        try:
            return self.parse(value)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{self.flag} {brief(value)}: {error}") from None


def option(
    default: Any,
    parse: Parser,
    help: str,
    group: str,
    *,
    needs: Condition[Any] | tuple[Condition[Any], ...] = (),
    basic: Any = UNDECLARED,
    harmless: bool = False,
    before: Any = UNDECLARED,
    aliases: tuple[str, ...] = (),
) -> Any:
    """Declares a field of an options dataclass. The keywords are for the settings of a simulation.

    `needs` holds the conditions without which the setting has no effect; a user who gives it in vain is warned.
    `basic` is its value in the basic replay, where one cache takes one prompt at a time.
    `harmless` says that the one-pass shortcut is right at any value. Otherwise the shortcut is taken only where the
    setting cannot act or has its basic value.
    `before` is the value that reproduces kvsim as it was without the setting. Baselines from that time get it.
    `aliases` are other names that it takes, as a flag, a TOML key and a Python argument alike.
    """
    declared = {"parse": parse, "help": help, "group": group, "basic": basic, "harmless": harmless, "before": before}
    conditions = needs if isinstance(needs, tuple) else (needs,)
    return dataclasses.field(default=default, metadata=declared | {"needs": conditions, "aliases": aliases})


def options_of(cls: Any) -> dict[str, Option]:
    return {field.name: Option(field.name, field.default, **field.metadata) for field in dataclasses.fields(cls)}


def own_name(name: str, options: Mapping[str, Option]) -> str:
    """Turns an alias into the name of its option. Any other name stays as it is."""
    return next((option.name for option in options.values() if name in option.aliases), name)


def under_own_names(values: Mapping[str, T], options: Mapping[str, Option]) -> dict[str, T]:
    """Renames the values that were given under an alias, and leaves out those that are None."""
    renamed: dict[str, T] = {}
    for given, value in values.items():
        if value is not None and renamed.setdefault(name := own_name(given, options), value) is not value:
            raise InputError(f"{' and '.join([name, *options[name].aliases])} are one setting; keep one")
    return renamed


def build(cls: type[T], values: Mapping[str, object]) -> T:
    """Checks these values, and makes an instance of an options dataclass from them."""
    options = options_of(cls)
    for name in values:
        if name not in options:
            raise unknown("option", name, options)
    return cls(**{name: options[name].read(value) for name, value in values.items()})


def number(least: float, most: float = 1e15) -> Parser:
    def parse(value: object) -> float:
        result = _to_float(value)
        if not least <= result <= most:
            raise ValueError(f"expected a number from {least:g} to {most:g}")
        return result

    return _shown_as("X", parse)


def integer(least: int, most: int = 10**12) -> Parser:
    def parse(value: object) -> int:
        result = _to_float(value)
        if not (least <= result <= most and result.is_integer()):
            raise ValueError(f"expected a whole number from {least:,} to {most:,}")
        return int(result)

    return _shown_as("N", parse)


def choice(*names: str) -> Parser:
    def parse(value: object) -> str:
        name = str(value).strip().lower()
        if name not in names:
            raise ValueError(f"choose from: {', '.join(names)}")
        return name

    return _shown_as("NAME", parse)


def switch(value: object) -> bool:
    if str(value).lower() not in ("true", "false"):
        raise ValueError("expected true or false")
    return str(value).lower() == "true"


def text(value: object) -> str:
    if not isinstance(value, str | os.PathLike) or not str(value).strip():
        raise ValueError("expected a name or a path")
    return str(value).strip()


def lower_case(value: object) -> str:
    """For a name that is looked up later."""
    return text(value).lower()


def _shown_as(placeholder: str, parse: Parser) -> Parser:
    vars(parse)["placeholder"] = placeholder
    return parse


def _to_float(value: object) -> float:
    try:
        return float(str(value))
    except ValueError:
        return math.nan
