"""Splits a shell script into commands and words. Nothing is run, and nothing is expanded."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

_PART = "|".join(
    [
        r"'[^']*'",
        r'"(?:\\.|[^"\\])*"',
        r"\$\([^()]*\)+|\$\{[^{}]*\}|`[^`]*`",  # what a shell would expand, spaces and all
        r"\\(?![ \t]*(?:\n|\Z)|[ \t]+\#).",  # an escape, unless its backslash continues the line
        r"""[^\s'"\\;|&<>()]""",
    ]
)
_TOKEN = re.compile(
    rf"""(?P<blank>[^\S\n]+|\#[^\n]*|\\[ \t]*(?:\#[^\n]*)?(?:\n|\Z))
    |(?P<redirection>(?:\d*|&)[<>]+&?[ \t]*(?:{_PART})*)
    |(?P<end>[\n;|&()])
    |(?P<word>(?:{_PART})+)
    |(?P<open_quote>.)""",
    re.VERBOSE | re.DOTALL,
)
_QUOTED = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*)"|\\(.)""", re.DOTALL)
_SCRIPT_FLAG = re.compile(r"-[el]*c")
VARIABLE = re.compile(r"\$\{?[\w@*]+\}?|\$\(|`")


@dataclass(frozen=True)
class Word:
    text: str
    line: int
    is_whole: bool = True
    """False for a quote that is never closed."""


def commands(script: str, first_line: int = 1) -> Iterator[list[Word]]:
    """Yields each command without its redirections. One such as `bash -c "..."` gives way to those inside it."""
    for words in _split(script.replace("\r\n", "\n"), first_line):
        scripts = [word for flag, word in pairwise(words) if _SCRIPT_FLAG.fullmatch(flag.text) and " " in word.text]
        yield from commands(scripts[0].text, scripts[0].line) if scripts else [words]


def _split(script: str, line: int) -> list[list[Word]]:
    found: list[list[Word]] = []
    ended_by = ";"
    for token in _TOKEN.finditer(script):
        if token["end"] and ended_by in ("", "\n"):
            ended_by = token["end"]
        elif text := token["word"] or token["open_quote"]:
            # No command starts with a dash, so such a line goes on from one whose backslash was lost.
            if ended_by and not (ended_by == "\n" and text.startswith("-")):
                found.append([])
            found[-1].append(Word(_QUOTED.sub(_unquoted, text), line, is_whole=not token["open_quote"]))
            ended_by = ""
        line += token[0].count("\n")
    return found


def _unquoted(part: re.Match[str]) -> str:
    if part[2] is not None:
        return re.sub(r'\\([$`"\\])|\\\n', lambda escape: escape[1] or "", part[2])
    return part[1] or part[3] or ""
