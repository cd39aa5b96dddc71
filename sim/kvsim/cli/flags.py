"""Turns declared options into a command's flags. It uses argparse, which loads quickly."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import msgspec

from kvsim.cli.output import show
from kvsim.config.settings import SETTINGS
from kvsim_base.errors import InputError, unknown
from kvsim_base.options import Option, choice, switch

_HELP_FLAGS = "-h", "--help", "--help-all"


class Argument(msgspec.Struct, frozen=True):
    name: str
    count: str | None  # as argparse's nargs
    help: str

    @property
    def shown(self) -> str:
        return {None: "{}", "?": "[{}]", "+": "{}...", "*": "[{}...]"}[self.count].format(self.name.upper())


TRACES = Argument("trace", "*", "Files or folders; - is standard input. Default: a generated trace.")


class Command(msgspec.Struct, frozen=True):
    """`own` options reach the function read, or as their defaults. `passed` ones reach it as typed, if they were."""

    function: Callable[..., int | None]
    argument: Argument | None
    own: Sequence[Option]
    passed: Mapping[str, Option]

    def run(self, name: str, words: list[str]) -> int:
        options = {option.name: option for option in self.own} | dict(self.passed)
        flags = words[: words.index("--")] if "--" in words else words
        if asking := [index for index, word in enumerate(flags) if word in _HELP_FLAGS]:
            show(self._help(name, options, *flags[asking[0] : asking[0] + 2]))  # a topic may follow
            return 0
        parsed, rest = self._parser(name, options).parse_known_intermixed_args(words)
        if rest and rest[0].startswith("-"):
            known = [*(flag for option in options.values() for flag in option.flags), *_HELP_FLAGS]
            guess = str(unknown("flag", rest[0].partition("=")[0], known)).partition(" Choose")[0]
            raise InputError(f"{guess} `kvsim {name} --help-all` lists every flag.")
        if rest:
            raise InputError(f"{rest[0]!r} is one argument too many; see `kvsim {name} --help`")
        values = vars(parsed)
        for key in values.keys() & options.keys():
            if isinstance(values[key], list):
                if len(values[key]) > 1 and not (key in SETTINGS or options[key].repeats):
                    raise InputError(f"{options[key].flag} is given twice; keep one")
                values[key] = ",".join(values[key])
        values |= {option.name: option.read(values.get(option.name, option.default)) for option in self.own}
        return self.function(**values) or 0

    def _help(self, name: str, options: dict[str, Option], flag: str, topic: str = "") -> str:
        from kvsim.cli.help import Help

        argument = {self.argument.shown: self.argument.help} if self.argument else {}
        help = Help(name, self.function.__doc__ or "", argument, list(options.values()))
        return help.whole() if flag == "--help-all" else help.on(topic) or help.brief()

    def _parser(self, name: str, options: dict[str, Option]) -> argparse.ArgumentParser:
        parser = _Parser(f"kvsim {name}", usage="", add_help=False, allow_abbrev=False)
        if self.argument:
            count: Any = self.argument.count
            parser.add_argument(self.argument.name, nargs=count, metavar=self.argument.name.upper())
        for option in options.values():
            action: Any = "append"
            if option.parse is switch:
                action = "store_true" if option.default is False else argparse.BooleanOptionalAction
            parser.add_argument(*option.flags, *option.short_flags, default=argparse.SUPPRESS, action=action)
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
