"""A JSON object whose fields are taken one by one, so that those which nobody took can be named."""

import json
from collections.abc import Container
from typing import Any

from kvsim_base.json_files import TOO_DEEP, is_too_deep
from kvsim_base.keys import squash
from kvsim_traces.reading.rows import BadRow, Record

_KINDS = {dict: "an object", list: "a list", str: "text", bool: "true or false", type(None): "null"}


class Fields:
    """Keys match whatever their case and punctuation. No error quotes a value, as a log may hold secrets."""

    def __init__(self, value: object, name: str) -> None:
        record = parsed(value)
        if not isinstance(record, dict):
            raise wrong_kind(name, record, "an object")
        self.name = name
        self.record: Record = record
        self._keys = {squash(key): key for key, item in record.items() if item is not None}
        self._taken: set[str] = set()

    def has(self, *names: str) -> bool:
        return any(self.record[self._keys[name]] != "" for name in filter(self._keys.__contains__, map(squash, names)))

    def take(self, *names: str) -> Any:
        """Returns the value under the first of these names that has one, or None."""
        value = None
        for name in names:
            key = name if self.record.get(name) is not None else self._keys.get(squash(name))
            if key is not None:
                self._taken.add(key)
                if (value := self.record[key]) != "":
                    break
        return value

    def text(self, *names: str) -> str:
        value = self.take(*names)
        if isinstance(value, dict | list):
            raise wrong_kind(f"{names[0]} in {self.name}", value, "text")
        return "" if value is None else str(value)

    def flag(self, name: str, default: bool) -> bool:
        word = self.text(name).strip().lower()
        return word in ("true", "1", "1.0", "yes") if word else default

    def items(self, *names: str) -> list[Any]:
        value = parsed(self.take(*names)) or []
        if not isinstance(value, list):
            raise wrong_kind(names[0], value, "a list")
        return value

    def inner(self, *names: str) -> "Fields":
        return Fields(parsed(self.take(*names)) or {}, names[0])

    def untaken(self, harmless: Container[str]) -> list[str]:
        """Returns the keys that hold something and were not taken. `harmless` has squashed keys to pass over."""
        return [
            key
            for key, value in self.record.items()
            if key not in self._taken and squash(key) not in harmless and value not in (None, "", [], {})
        ]


def keys(words: str) -> frozenset[str]:
    return frozenset(map(squash, words.split()))


def parsed(value: Any) -> Any:
    """Returns the object or the list that a text holds as JSON. Anything else stays as it is."""
    if not isinstance(value, str) or not value.lstrip().startswith(("{", "[")):
        return value
    try:
        inner = json.loads(value)
    except ValueError:
        return value
    except RecursionError:
        raise BadRow(TOO_DEEP) from None
    if is_too_deep(inner):
        raise BadRow(TOO_DEEP)
    return inner


def wrong_kind(name: str, value: object, expected: str) -> BadRow:
    kind = _KINDS.get(type(value), "a number")
    return BadRow(f"{name} is {'text that is no whole JSON' if kind == 'text' else kind}: expected {expected}")
