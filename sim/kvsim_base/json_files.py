"""Reads a whole JSON file, with errors that name the line."""

import json
import re
from collections.abc import Iterator
from typing import Any

from kvsim_base.limits import MAX_NESTING
from kvsim_base.sources import Source

TOO_DEEP = f"nested deeper than the limit of {MAX_NESTING} levels"
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")


def read_object(source: Source) -> dict[str, Any]:
    """Reads a file that is one JSON object, such as a `config.json`."""
    source.head()
    values = [value for _, value in json_values(source)]
    if len(values) != 1 or not isinstance(values[0], dict) or is_too_deep(values[0]):
        raise source.error("expected one JSON object")
    return values[0]


def json_values(source: Source) -> Iterator[tuple[int, object]]:
    """Yields each item of an array, or each of several values in a row, with the line where it starts."""
    text = source.text().rstrip()
    in_array = text.lstrip().startswith("[")
    position, closing = (text.index("[") + 1, "]") if in_array else (0, "")
    decoder = json.JSONDecoder()
    line, counted = 1, 0
    while True:
        gap = _BETWEEN_VALUES.match(text, position)
        position = gap.end() if gap else position
        line, counted = line + text.count("\n", counted, position), position
        if text[position : position + 2] == closing:
            return
        if position == len(text):
            raise source.error("the JSON array is cut short; copy or download the file again", line)
        try:
            value, position = decoder.raw_decode(text, position)
        except RecursionError:
            raise source.error(f"{TOO_DEEP}; flatten it", line) from None
        except ValueError as error:
            raise source.error(f"{why_invalid(error)}; mend it", getattr(error, "lineno", line)) from None
        yield line, value


def is_too_deep(value: object) -> bool:
    """Tells whether a JSON value is nested beyond the limit."""
    level = [value]
    for _ in range(MAX_NESTING + 1):
        level = [
            child
            for parent in level
            if isinstance(parent, dict) or (isinstance(parent, list) and {dict, list} & set(map(type, parent)))
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) in (dict, list)
        ]
        if not level:
            return False
    return True


def why_invalid(error: ValueError) -> str:
    """Words an error of the `json` module for a user."""
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg.lower().removesuffix(' at')} at column {error.colno})"
    return "not valid JSON (a number has too many digits)"
