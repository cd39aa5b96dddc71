"""The records of a JSON file, with their line numbers: JSON lines, an array, or indented objects."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from kvsim_base.limits import MAX_NESTING
from kvsim_base.sources import Source
from kvsim_traces.reading.rows import BadRow, Record, Row, fields_by_key, squash

_TOO_DEEP = f"nested deeper than the limit of {MAX_NESTING} levels"
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")


def json_records(source: Source, row_type: type[Row] | None = None) -> Iterator[tuple[int, object]]:
    """Each is a plain JSON value, a BadRow, or already a `row_type` where its line needed no forgiveness."""
    first_line = source.head().partition(b"\n")[0].strip()
    if first_line.startswith(b"[") or first_line.endswith((b"{", b"[", b",")):
        return _values(source)
    return _lines(source, _strict_decoder(row_type, first_line))


def _lines(source: Source, decoder: msgspec.json.Decoder[Any] | None) -> Iterator[tuple[int, object]]:
    number = 0
    decode = decoder.decode if decoder else _refuse
    for chunk in source.chunks():
        if chunk.isspace():
            number += chunk.count(b"\n")
            continue
        for line in chunk.removesuffix(b"\n").split(b"\n"):
            number += 1
            try:
                record = decode(line)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                if not line.strip(b" \t\r\x1a"):
                    continue
                record = _parse(line)
            yield number, record


def _refuse(line: bytes) -> object:
    raise msgspec.DecodeError


def _strict_decoder(row_type: type[Row] | None, first_line: bytes) -> msgspec.json.Decoder[Any] | None:
    """Decodes lines that are spelled as the format spells them, and refuses any key that the first line lacks."""
    try:
        first = msgspec.json.decode(first_line, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    if row_type is None:
        return None
    known = fields_by_key(row_type)
    extras = {f"unused_{key}": key for key in first if key.isidentifier() and squash(key) not in known}
    fields = [(name, msgspec.Raw, msgspec.Raw()) for name in extras]
    return msgspec.json.Decoder(
        msgspec.defstruct("Strict", fields, bases=(row_type,), rename=extras, kw_only=True, forbid_unknown_fields=True)
    )


def _parse(line: bytes) -> object:
    """With the standard library, which takes NaN and so lets the message name the field."""
    try:
        return _shallow(json.loads(line.decode("utf-8-sig")))
    except UnicodeDecodeError:
        return BadRow("not UTF-8 text")
    except RecursionError:
        return BadRow(_TOO_DEEP)
    except ValueError as error:
        cut = line.lstrip().startswith(b"{") and not line.rstrip().endswith(b"}")
        return BadRow("not valid JSON: the line is cut short" if cut else _invalid(error))


def _values(source: Source) -> Iterator[tuple[int, object]]:
    text = source.text().rstrip()
    in_array = text.lstrip().startswith("[")
    position = text.index("[") + 1 if in_array else 0
    decoder = json.JSONDecoder()
    line, counted = 1, 0
    while True:
        gap = _BETWEEN_VALUES.match(text, position)
        position = gap.end() if gap else position
        line, counted = line + text.count("\n", counted, position), position
        if text[position : position + 2] == "]" * in_array:
            return
        if position == len(text):
            raise source.error("the JSON array is cut short; copy or download the file again", line)
        try:
            value, position = decoder.raw_decode(text, position)
        except RecursionError:
            raise source.error(f"{_TOO_DEEP}; flatten it", line) from None
        except ValueError as error:
            raise source.error(f"{_invalid(error)}; mend it", getattr(error, "lineno", line)) from None
        yield line, _shallow(value)


def read_object(source: Source) -> Record:
    """A file that is one JSON object, such as a `config.json`."""
    source.head()
    records = list(_values(source))
    if len(records) != 1 or not isinstance(records[0][1], dict):
        raise source.error("expected one JSON object")
    return records[0][1]


def _shallow(value: object) -> object:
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
            return value
    return BadRow(_TOO_DEEP)


def _invalid(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg.lower().removesuffix(' at')} at column {error.colno})"
    return "not valid JSON (a number has too many digits)"
