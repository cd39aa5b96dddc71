"""A format's row as a typed struct, and the forgiving conversion of a record into one."""

import functools
import re
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, TypeAlias, TypeVar

import msgspec
import msgspec.inspect

from kvsim_base.errors import brief
from kvsim_base.keys import squash
from kvsim_traces.limits import MAX_REQUEST_TOKENS

Tokens: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=MAX_REQUEST_TOKENS)]
BlockSize: TypeAlias = Annotated[int, msgspec.Meta(ge=1, le=MAX_REQUEST_TOKENS)]
PromptTokens: TypeAlias = Annotated[int, msgspec.Meta(ge=1, le=MAX_REQUEST_TOKENS)]
Time: TypeAlias = int | float | str
Name: TypeAlias = int | str
Record: TypeAlias = dict[str, Any]
THOUSANDS = r"[1-9]\d{0,2}(?P<mark>[,.'\u2019\s_])\d{3}((?P=mark)\d{3})*"


class BadRow(Exception):
    """One row cannot be read. The collector adds the file and the line."""


class Row(msgspec.Struct, kw_only=True, gc=False):
    """The typed fields of one record. Keys match fields whatever their case, spaces and punctuation."""

    ALIASES: ClassVar[dict[str, str]] = {}
    """Other keys for the fields."""
    ATTRIBUTE_KEYS: ClassVar[tuple[str, ...]] = ()
    """In a row that was decoded straight from JSON, the keys that name attributes. Each is in the field `raw_KEY`."""


R = TypeVar("R", bound=Row)


@functools.cache
def fields_by_key(row_type: type[Row]) -> dict[str, str]:
    names = {name: name for name in row_type.__struct_encode_fields__} | row_type.ALIASES
    return {squash(key): field for key, field in names.items()}


def fields_in(keys: Iterable[str], row_type: type[Row]) -> set[str]:
    known = fields_by_key(row_type)
    return {known[squash(key)] for key in keys if squash(key) in known}


def to_row(record: object, row_type: type[R]) -> R:
    if isinstance(record, BadRow):
        raise record
    if not isinstance(record, dict):
        raise BadRow(f"expected a JSON object, found {brief(record)}")
    known = fields_by_key(row_type)
    values: Record = {}
    for key, value in record.items():
        field = known.get(squash(key))
        if field is None or value is None or (value == "" and msgspec.inspect.StrType not in _kinds(row_type)[field]):
            continue
        if isinstance(value, str):
            value = _from_text(field, value, _kinds(row_type)[field])
        if values.setdefault(field, value) is not value and values[field] != value:
            raise BadRow(f"{field} is given twice, as {brief(values[field])} and {brief(value)}")
    try:
        return msgspec.convert(values, row_type, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadRow(_reword(str(error), values)) from None


def checked_tokens(field: str, count: int, least: int = 0) -> int:
    """Returns a length that the reader counted, after checking it as a stated length is checked."""
    if not least <= count <= MAX_REQUEST_TOKENS:
        raise BadRow(f"{field} has {count:,} tokens: expected from {least} to the limit of {MAX_REQUEST_TOKENS:,}")
    return count


@functools.cache
def _kinds(row_type: type[Row]) -> dict[str, set[type]]:
    """Returns the types that each field takes."""
    info = msgspec.inspect.type_info(row_type)
    assert isinstance(info, msgspec.inspect.StructType)
    return {f.encode_name: set(map(type, getattr(f.type, "types", [f.type]))) for f in info.fields}


def takes_list(row_type: type[Row], key: str) -> bool:
    field = fields_by_key(row_type).get(squash(key))
    return field is not None and msgspec.inspect.ListType in _kinds(row_type)[field]


def _from_text(field: str, text: str, kinds: set[type]) -> object:
    """Reads the text that people type in place of a list or a count."""
    if msgspec.inspect.StrType in kinds:
        return text
    text = text.strip()
    if msgspec.inspect.ListType in kinds and not (msgspec.inspect.IntType in kinds and text.isdecimal()):
        return re.findall(r"""[^\s,;|\[\]()'"]+""", text)
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
        raise BadRow(f"{field} is {brief(text)}, where the mark may part thousands or decimals: write plain digits")
    return re.sub(r"\D", "", text) if re.fullmatch(THOUSANDS, text) else text.removeprefix("+")


def _reword(message: str, values: Record) -> str:
    if missing := re.fullmatch(r"Object missing required field `(\w+)`", message):
        return f"{missing[1]} is missing"
    if wrong := re.fullmatch(r"Expected (.*?)(, got .*)? - at `\$\.(\w+)(.*)`", message):
        expected = wrong[1].replace("`", "").replace(" | null", "").replace(" | ", " or ")
        found = "is wrong" if wrong[4] else f"is {brief(values[wrong[3]])}"
        return f"{wrong[3]}{wrong[4]} {found}: expected {expected}"
    return message.replace("`", "")
