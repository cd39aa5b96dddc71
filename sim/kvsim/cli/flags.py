"""Turns declared options into a command's flags. It is argparse because typer took a tenth of a sweep to load."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from kvsim.config.settings import SETTINGS
from kvsim_base.errors import InputError, unknown
from kvsim_base.options import Option, choice, switch


@dataclass(frozen=True)
class Argument:
    name: str
    count: str | None  # as argparse's nargs
    help: str


@dataclass(frozen=True)
class Command:
    """`own` options reach the function read, or as their defaults. `passed` ones reach it as typed, if they were."""

    function: Callable[..., int | None]
    argument: Argument | None
    own: Sequence[Option]
    passed: Mapping[str, Option]

    def run(self, name: str, words: list[str]) -> int:
        options = {option.name: option for option in self.own} | dict(self.passed)
        parsed, rest = self._parser(name, options).parse_known_intermixed_args(words)
        if rest and rest[0].startswith("-"):
            flag, known = rest[0].partition("=")[0], [flag for option in options.values() for flag in option.flags]
            raise InputError(str(unknown("flag", flag, known)).partition(" Choose")[0] + f" See `kvsim {name} --help`.")
        if rest:
            raise InputError(f"{rest[0]!r} is one argument too many; see `kvsim {name} --help`")
        values = vars(parsed)
        for key in values.keys() & options.keys():
            if isinstance(values[key], list):
                if len(values[key]) > 1 and key not in SETTINGS:
                    raise InputError(f"{options[key].flag} is given twice; keep one")
                values[key] = ",".join(values[key])
        values |= {option.name: option.read(values.get(option.name, option.default)) for option in self.own}
        return self.function(**values) or 0

    def _parser(self, name: str, options: dict[str, Option]) -> argparse.ArgumentParser:
        usage = f"kvsim {name} " + (f"{self.argument.name.upper()} " if self.argument else "") + "[flags]"
        parser = _Parser(f"kvsim {name}", usage, self.function.__doc__, allow_abbrev=False)
        if self.argument:
            count: Any = self.argument.count
            parser.add_argument(
                self.argument.name, nargs=count, help=self.argument.help, metavar=self.argument.name.upper()
            )
        groups = {title: parser.add_argument_group(title) for title in dict.fromkeys(o.group for o in options.values())}
        for option in options.values():
            stated = option.default is not None and option.parse is not switch
            how: dict[str, Any] = {"action": "append", "metavar": "X"}
            if option.parse is switch:
                how = {"action": "store_true" if option.default is False else argparse.BooleanOptionalAction}
            help = (f"{option.help} Default: {option.default}." if stated else option.help).replace("%", "%%")
            short = ["-o"] if option.name == "out" else []
            groups[option.group].add_argument(*option.flags, *short, default=argparse.SUPPRESS, help=help, **how)
        return parser


def command(
    argument: Argument | None, own: Sequence[Option] = (), passed: Mapping[str, Option] | None = None
) -> Callable[[Callable[..., int | None]], Command]:
    """Makes a command of a function. Its docstring is the command's help, and what it returns is the exit status."""
    return lambda function: Command(function, argument, own, passed or {})


def format_flag(formats: Mapping[str, object]) -> Option:
    return Option("format", "table", choice(*formats), f"One of: {', '.join(formats)}.", "Output")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")
