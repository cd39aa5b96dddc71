"""A command's help: in brief, on one topic, or whole."""

import inspect
import shutil
import textwrap
from collections.abc import Iterable, Mapping

from kvsim.cli.guides import GUIDES, Guide, placeholder
from kvsim_base.options import Option, switch

_MOST_FLAGS_SHOWN_WHOLE = 14
_INDENT = 23  # of the second column
_MORE = "More flags (--help WORD explains a group or a flag, and --help-all every one):"
_ASKING = {
    "-h, --help": "Show the common flags, or with a word the groups and flags that have it in their names.",
    "--help-all": "Show every flag.",
}


class Help:
    def __init__(self, name: str, about: str, arguments: Mapping[str, str], options: list[Option]) -> None:
        self._command = f"kvsim {name}"
        self._about = inspect.cleandoc(about)
        self._arguments = arguments
        self._options = options
        self._guide = GUIDES.get(name, Guide())
        self._width = min(max(shutil.get_terminal_size().columns, 60), 100)

    def brief(self) -> str:
        """Explains the common flags, and gives a line to each group of the others."""
        if len(self._options) <= _MOST_FLAGS_SHOWN_WHOLE:
            return _sections(*self._opening(), *self._groups(self._options))
        common = [one for name in self._guide.common.split() for one in self._options if one.name == name]
        others = _by_group(option for option in self._options if option not in common)
        return _sections(
            *self._opening(),
            ["Common flags:", *(self._entry(_spelling(one, one.flags[:1]), _meaning(one)) for one in common)],
            [_MORE, *(self._overview(title, group) for title, group in others.items()), *self._defaults_to_undo()],
        )

    def on(self, topic: str) -> str:
        """Explains the flags that have this word in their names or their group's. It is empty if there are none."""
        word = topic.lower().replace("_", "-")
        found = [option for option in self._options if word and word in " ".join([option.group.lower(), *option.flags])]
        return _sections(*self._groups(found))

    def whole(self) -> str:
        asking = ["Help:", *(self._entry(*entry) for entry in _ASKING.items())]
        return _sections(*self._opening(), *self._groups(self._options), asking)

    def _opening(self) -> list[list[str]]:
        usage = ["usage:", self._command, *self._arguments, *(["[flags]"] if self._options else [])]
        return [
            [" ".join(usage), *(self._entry(*argument) for argument in self._arguments.items())],
            [self._wrap(" ".join(self._about.split()))],
            [f"  {self._command} {example}" for example in self._guide.examples],
        ]

    def _groups(self, options: list[Option]) -> list[list[str]]:
        return [
            [f"{title}:", *(self._entry(_spelling(one, one.flags + one.short_flags), _meaning(one)) for one in group)]
            for title, group in _by_group(options).items()
        ]

    def _defaults_to_undo(self) -> list[str]:
        """Names the scheduler's switches that are on unless turned off, which scripts look for in this help."""
        ours = [
            one for one in self._options if one.group.startswith("Scheduler") and one.parse is switch and one.default
        ]
        return [self._entry("To turn off", " ".join(f"--no-{one.flag[2:]}" for one in ours))] if ours else []

    def _overview(self, title: str, group: list[Option]) -> str:
        """Names as many of a group's flags as fit on one line."""
        flags = [f"--no-{one.flag[2:]}" if one.parse is switch and one.default else one.flag for one in group]
        for count in range(len(flags), -1, -1):
            rest = [f"+{len(flags) - count} more"] if count < len(flags) else []
            line = " ".join([f"  {title} ".ljust(_INDENT - 1), *flags[:count], *rest])
            if len(line) <= self._width:
                break
        return line

    def _entry(self, term: str, meaning: str) -> str:
        """Sets a meaning beside its term, or below it if the term is long."""
        term, margin = f"  {term}  ", " " * _INDENT
        if len(term) > _INDENT:
            return f"{term.rstrip()}\n{self._wrap(meaning, margin, margin)}"
        return self._wrap(meaning, term.ljust(_INDENT), margin)

    def _wrap(self, text: str, first: str = "", later: str = "") -> str:
        return textwrap.fill(text, self._width, initial_indent=first, subsequent_indent=later, break_on_hyphens=False)


def _spelling(option: Option, flags: list[str]) -> str:
    if option.parse is not switch:
        return ", ".join(f"{flag} {placeholder(option)}" for flag in flags)
    return ", ".join(flags if option.default is False else [*flags, f"--no-{flags[0][2:]}"])


def _meaning(option: Option) -> str:
    if option.default is None or option.default is False or "Default" in option.help:
        return option.help
    return f"{option.help} Default: {'on' if option.default is True else option.default}."


def _by_group(options: Iterable[Option]) -> dict[str, list[Option]]:
    groups: dict[str, list[Option]] = {}
    for option in options:
        groups.setdefault(option.group, []).append(option)
    return groups


def _sections(*sections: list[str]) -> str:
    return "\n\n".join("\n".join(lines) for lines in sections if lines)
