"""Picks the declared attributes out of the records of any format."""

import functools
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kvsim_base.keys import squash
from kvsim_base.sources import Source
from kvsim_traces.attributes import ABSENT, ATTRIBUTES, CONVERSATION_NAME, Attribute, Declaration, attributes_of
from kvsim_traces.reading.ledger import Ledger
from kvsim_traces.reading.rows import THOUSANDS, BadRow, Record, Row, shown
from kvsim_traces.reading.times import as_number

# It leaves out 1.000, whose mark may part thousands or decimals.
_WHOLE_NUMBER = re.compile(rf"(?=.{{1,32}}$)[+-]?(?P<digits>\d+|(?!\d+\.\d+$){THOUSANDS})(\.00?)?")
_DISTINCT_CASES = 1024
_LARGEST_DECIMAL = 9e12  # its millionths still fit 64 bits
_FLAGS = {"true": 1, "yes": 1, "1": 1, "1.0": 1, "false": 0, "no": 0, "0": 0, "0.0": 0}
_LISTS_OF_TURNS = {"requests", "conversations"}
_Path: TypeAlias = tuple[str, ...]


class _Key(NamedTuple):
    """A record's key that leads to an attribute."""

    spelling: str
    inner: _Path
    """The rest of the way, where the value is nested."""
    name: str
    is_own_name: bool


class AttributeReader:
    """Gathers the attributes of a ledger's rows.

    A value under the attribute's own name goes before one under another key. Otherwise a row's first value stays.
    """

    def __init__(self, ledger: Ledger, format_keys: Mapping[str, str], columns: Collection[str] = ()) -> None:
        """`format_keys` maps keys that name an attribute in this format alone to that attribute.

        An attribute among `columns`, the fields that --columns names, has no other keys, and the user's column wins.
        """
        self._ledger = ledger
        keys = [(key, name) for name, declared in ATTRIBUTES.items() for key in (name, *declared.other_keys)]
        names = {path: name for key, name in [*keys, *format_keys.items()] for path in _paths(key)}
        self._named = {name for name in ATTRIBUTES if squash(name) in map(squash, columns)}
        self._under_own_name: dict[str, dict[int, object]] = {name: {} for name in ATTRIBUTES}
        self._under_other_key: dict[str, dict[int, object]] = {name: {} for name in ATTRIBUTES}
        # Records repeat their keys, and mostly their values, so each is examined once.
        self._matches = functools.lru_cache(_DISTINCT_CASES)(functools.partial(_match, names))
        self._decoded_keys = functools.cache(functools.partial(_decoded_keys, names))
        self._decoded = functools.lru_cache(_DISTINCT_CASES)(_decode)

    def names_attribute(self, key: str) -> bool:
        return bool(self._matches((key,)))

    def read(self, record: Record | None, first_row: int | None = None) -> None:
        """Gives the record's attributes to the ledger's rows from `first_row` on, or else to its last row."""
        if record is None:
            return
        for key in self._matches(tuple(record)):
            self._note(key, record[key.spelling], first_row)

    def read_decoded(self, row: Row, first_row: int) -> None:
        """Does the same for a row that was decoded straight from JSON, with its other keys left undecoded."""
        for field, key in self._decoded_keys(type(row)):
            self._note(key, self._decoded(bytes(getattr(row, field))), first_row)

    def finish(self, kept: NDArray[np.bool_], sources: list[Source], notes: list[str]) -> dict[str, Attribute]:
        """Returns a column for each attribute that a kept row has, and notes the values that could not be used."""
        attributes = {}
        is_kept = kept.tolist()
        for name, declared in ATTRIBUTES.items():
            if not (written := self._under_other_key[name] | self._under_own_name[name]):
                continue
            parse, expected = _parser_of(declared)
            parsed = {row: parse(value) for row, value in written.items() if is_kept[row]}
            attributes[name] = Attribute.of(map(parsed.get, range(len(kept))), declared.is_text, declared.is_decimal)
            if unusable := [row for row, value in parsed.items() if value is None]:
                first = min(unusable)
                cause = f"{name} is {shown(written[first])}, which is no {expected}"
                place = sources[self._ledger.files[first]].error(cause, self._ledger.lines[first])
                notes.append(f"Warning: {place}. Requests that have no {name} for this reason: {len(unusable):,}.")
        if "cached_tokens" in attributes:
            excess = (attributes["cached_tokens"].column > np.array(self._ledger.prompt_tokens)).sum()
            if excess:
                notes.append(
                    f"Warning: the server cached more tokens than the prompt has, in {excess:,} requests. The log may "
                    "lack part of the text, or its count may leave cached tokens out, as Anthropic's input_tokens does."
                )
        if self._ledger.conversations:
            attributes[CONVERSATION_NAME] = self._conversation_names(attributes.get(CONVERSATION_NAME))
        return attributes_of(attributes, slice(None))

    def _conversation_names(self, stated: Attribute | None) -> Attribute:
        """Names each row's conversation as a record does, or else as the ledger does."""
        uses = Counter(name for _, name in self._ledger.conversations)  # each file may have names of its own
        names = [name if uses[name] == 1 else f"{name} (file {file + 1})" for file, name in self._ledger.conversations]
        numbers = np.array(self._ledger.conversation, np.int64)
        named = Attribute(np.where((numbers >= 0) & (numbers < len(names)), numbers, ABSENT), tuple(map(_valid, names)))
        if stated is None:
            return named
        return Attribute.of((own or name for own, name in zip(stated.values(), named.values(), strict=True)), True)

    def _note(self, key: _Key, value: object, first_row: int | None) -> None:
        is_named = key.name in self._named
        if is_named and not key.is_own_name:
            return
        if key.inner:
            value = _nested(value, key.inner)
        if value is None or (isinstance(value, str) and not value.strip()):
            return
        written = (self._under_own_name if key.is_own_name else self._under_other_key)[key.name]
        end = len(self._ledger.tip)
        for row in range(end - 1 if first_row is None else first_row, end):
            if is_named or row not in written:  # the user's column is in the outermost record, which comes last
                written[row] = value


def _paths(key: str) -> list[_Path]:
    """Returns the ways to a key's value: as one column, and through nested objects."""
    return [(squash(key),), tuple(map(squash, key.split(".")))]


def _match(names: Mapping[_Path, str], keys: tuple[str, ...]) -> list[_Key]:
    """Returns the keys that lead to attributes, the preferred first."""
    spelled = [(squash(key), key) for key in keys]
    if any(spelling in _LISTS_OF_TURNS for spelling, _ in spelled):  # the record is a whole conversation
        names = {**names, ("id",): CONVERSATION_NAME}
    return [
        _Key(key, path[1:], name, path == (squash(name),))
        for path, name in names.items()
        for spelling, key in spelled
        if spelling == path[0]
    ]


def _decoded_keys(names: Mapping[_Path, str], row_type: type[Row]) -> list[tuple[str, _Key]]:
    keys = _match(names, row_type.ATTRIBUTE_KEYS + row_type.__struct_encode_fields__)
    return [(f"raw_{key.spelling}", key) for key in dict.fromkeys(keys) if key.spelling in row_type.ATTRIBUTE_KEYS]


def _nested(value: object, path: _Path) -> object:
    for step in path:
        if not isinstance(value, dict):
            return None
        value = next((inner for key, inner in value.items() if squash(str(key)) == step), None)
    return value


def _decode(raw: bytes) -> object:
    try:
        if raw.startswith(b'"') and b"\\" not in raw:  # as ids are, which never repeat; parsing takes far longer
            return raw[1:-1].decode()
        return json.loads(raw) if raw else None
    except (ValueError, RecursionError):
        return raw  # neither a number nor text, so the warning names it


def _parser_of(declared: Declaration) -> tuple[Callable[[object], object], str]:
    """Returns the function that reads an attribute's values, or gives None, and the name of what it takes."""
    if declared.is_text:
        return _as_text, "text"
    if declared.is_flag:
        return _as_flag, "truth value (true, false, 1 or 0)"
    if declared.is_duration:
        return _as_duration, "number of seconds, from 0 up"
    return (_as_decimal, "plain number") if declared.is_decimal else (_as_whole_number, "whole number")


def _as_flag(value: object) -> int | None:
    return _FLAGS.get(str(value).strip().lower())


def _as_duration(value: object) -> float | None:
    seconds = _as_decimal(value)
    return seconds if seconds is not None and seconds >= 0 else None


def _as_decimal(value: object) -> float | None:
    try:
        number = as_number(value) if isinstance(value, str) else value
    except BadRow:  # as for 1,250, whose mark may part thousands or decimals
        return None
    if isinstance(number, bool) or not isinstance(number, int | float):
        return None
    return number if abs(number) < _LARGEST_DECIMAL else None


def _as_whole_number(value: object) -> int | None:
    if isinstance(value, str) and (match := _WHOLE_NUMBER.fullmatch(value.strip().replace("\u2212", "-"))):
        value = int(re.sub(r"[^\d-]", "", match.string[: match.end("digits")]))
    elif isinstance(value, float) and value.is_integer():  # pandas turns a column with gaps into floats
        value = int(value)
    return value if type(value) is int and ABSENT < value < -ABSENT else None


def _valid(text: str) -> str:
    """JSON allows half a surrogate pair, which no file can hold."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _as_text(value: object) -> str | None:
    if isinstance(value, str):
        return _valid(value.strip())
    number = _as_whole_number(value)
    return None if number is None else str(number)
