"""The records of a JSON file, with their line numbers: JSON lines, an array, or indented objects."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from kvsim_base.json_files import TOO_DEEP, is_too_deep, json_values, why_invalid
from kvsim_base.keys import squash
from kvsim_base.sources import Source
from kvsim_traces.reading.rows import BadRow, Row, WholeRow, fields_by_key, is_fallback


def json_records(
    source: Source, row_type: type[Row] | None, names_attribute: Callable[[str], bool]
) -> Iterator[tuple[int, object]]:
    """Yields plain JSON values and BadRows. A line that is spelled as the format spells it comes as a `row_type`."""
    first_line = source.head().partition(b"\n")[0].strip()
    if first_line.startswith(b"[") or first_line.endswith((b"{", b"[", b",")):
        return ((line, _shallow(value)) for line, value in json_values(source))
    return _lines(source, _strict_decoder(row_type, first_line, names_attribute))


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


def _strict_decoder(
    row_type: type[Row] | None, first_line: bytes, names_attribute: Callable[[str], bool]
) -> msgspec.json.Decoder[Any] | None:
    """Decodes lines that are spelled as the format spells them, and refuses any key that the first line lacks."""
    try:
        first = msgspec.json.decode(first_line, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    if row_type is None or issubclass(row_type, WholeRow):
        return None
    known = fields_by_key(row_type)
    given = {key for key, raw in first.items() if bytes(raw) not in (b"null", b'""')}
    unused = [
        key for key in first if squash(key) not in known or (is_fallback(key, row_type) and known[squash(key)] in given)
    ]
    extras = {f"raw_{key}": key for key in unused if key.isidentifier()}
    fields = [(name, msgspec.Raw, msgspec.Raw()) for name in extras]
    namespace = {"ATTRIBUTE_KEYS": tuple(filter(names_attribute, extras.values()))}
    return msgspec.json.Decoder(
        msgspec.defstruct(
            "Strict",
            fields,
            bases=(row_type,),
            namespace=namespace,
            rename=extras,
            kw_only=True,
            forbid_unknown_fields=True,
        )
    )


def _parse(line: bytes) -> object:
    """Parses with the standard library, which takes NaN and so lets the message name the field."""
    try:
        return _shallow(json.loads(line.decode("utf-8-sig")))
    except UnicodeDecodeError:
        return BadRow("not UTF-8 text")
    except RecursionError:
        return BadRow(TOO_DEEP)
    except ValueError as error:
        cut = line.lstrip().startswith(b"{") and not line.rstrip().endswith(b"}")
        return BadRow("not valid JSON: the line is cut short" if cut else why_invalid(error))


def _shallow(value: object) -> object:
    return BadRow(TOO_DEEP) if is_too_deep(value) else value
