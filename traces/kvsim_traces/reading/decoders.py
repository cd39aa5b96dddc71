"""Quick ways to decode a usual JSON line. What they refuse goes to the general parser, which can word a fault."""

from collections.abc import Callable
from typing import Any, TypeAlias

import msgspec

from kvsim_base.json_files import is_too_deep
from kvsim_base.keys import squash
from kvsim_traces.reading.id_text import text_of_json
from kvsim_traces.reading.rows import Record, Row, WholeRow, fields_by_key, is_fallback

Decode: TypeAlias = Callable[[bytes], Any]
REFUSALS = msgspec.DecodeError, UnicodeError, RecursionError
RawFields: TypeAlias = dict[str, msgspec.Raw]
_Scalar: TypeAlias = str | int | float | bool | None

_raw_fields = msgspec.json.Decoder(RawFields).decode
_with_raw_items = msgspec.json.Decoder(dict[str, _Scalar | Record | list[_Scalar | RawFields]]).decode


def refuse(line: bytes) -> object:
    raise msgspec.DecodeError


def decode_record(line: bytes, decode_item: Callable[[RawFields], Record], most_items: int | None = None) -> Record:
    """Decodes an object. The objects in its lists, which may be nearly all of it, are left to `decode_item`."""
    record: Record = _with_raw_items(line)
    for key, value in record.items():
        if isinstance(value, list):
            record[key] = [decode_item(item) if isinstance(item, dict) else item for item in value[:most_items]]
    if is_too_deep(record):
        raise RecursionError
    return record


def abridged(line: bytes) -> Record:
    """Decodes an object with only the first item of each list, which is enough to tell its format."""
    return decode_record(line, lambda item: {key: msgspec.json.decode(raw) for key, raw in item.items()}, most_items=1)


def row_decoder(row_type: type[Row], names_attribute: Callable[[str], bool], first_line: bytes) -> Decode:
    """Decodes lines that are spelled as the format spells them, and refuses any key that the first line lacks."""
    if issubclass(row_type, WholeRow):
        return row_type.decode
    try:
        first = _raw_fields(first_line)
    except REFUSALS:
        return refuse
    known = fields_by_key(row_type)
    given = {key for key, raw in first.items() if bytes(raw) not in (b"null", b'""')}
    unused = [
        key for key in first if squash(key) not in known or (is_fallback(key, row_type) and known[squash(key)] in given)
    ]
    extras = {f"raw_{key}": key for key in unused if key.isidentifier()}
    strict: Any = msgspec.defstruct(
        "Strict",
        [(name, msgspec.Raw, msgspec.Raw()) for name in extras],
        bases=(row_type,),
        namespace={"ATTRIBUTE_KEYS": tuple(filter(names_attribute, extras.values()))},
        rename=extras,
        kw_only=True,
        forbid_unknown_fields=True,
    )
    if row_type.TAKES_ID_TEXT and "hash_ids" in first and text_of_json(first["hash_ids"]) is not None:
        return _with_id_text(strict)
    return msgspec.json.Decoder(strict).decode


def _with_id_text(strict: Any) -> Decode:
    """Gives `hash_ids` as text where they are plain integers."""
    raw = msgspec.defstruct("RawIds", [("hash_ids", msgspec.Raw, msgspec.Raw())], bases=(strict,), kw_only=True)
    decode_raw: Decode = msgspec.json.Decoder(raw).decode
    decode_list = msgspec.json.Decoder(strict).decode

    def decode(line: bytes) -> object:
        row = decode_raw(line)
        row.hash_ids = text = text_of_json(row.hash_ids)
        return decode_list(line) if text is None else row

    return decode
