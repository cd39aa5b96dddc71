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
from kvsim_traces.reading.names import OTHER_NAMES

Tokens: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=MAX_REQUEST_TOKENS)]
BlockSize: TypeAlias = Annotated[int, msgspec.Meta(ge=1, le=MAX_REQUEST_TOKENS)]
PromptTokens: TypeAlias = Annotated[int, msgspec.Meta(ge=1, le=MAX_REQUEST_TOKENS)]
Time: TypeAlias = int | float | str
Name: TypeAlias = int | str
Record: TypeAlias = dict[str, Any]
Adapter: TypeAlias = Name | Record
"""A LoRA adapter: its name, or an object that describes it, as vLLM's `lora_request` does."""
THOUSANDS = r"[1-9]\d{0,2}(?P<mark>[,.'\u2019\s_])\d{3}((?P=mark)\d{3})*"

_NUMPY_WRAPPER = re.compile(r"\b(np|numpy)\.\w+(?=\()|\barray(?=\()|,\s*dtype=[^)]*")  # as in [np.int64(0)]


class BadRow(Exception):
    """One row cannot be read. The collector adds the file and the line."""


class Row(msgspec.Struct, kw_only=True, gc=False):
    """The typed fields of one record. Keys match fields whatever their case, spaces and punctuation."""

    ALIASES: ClassVar[dict[str, str]] = {}
    """Other keys for the fields. Those in one record must agree."""
    FALLBACKS: ClassVar[dict[str, list[str]]] = {}
    """For a field, the keys that stand in where a record lacks it. The first that the record has counts."""
    TAKES_ID_TEXT: ClassVar[bool] = False
    """Whether the format also takes its `hash_ids` as text (see `id_text`), which JSON lines give far faster."""
    ATTRIBUTE_KEYS: ClassVar[tuple[str, ...]] = ()
    """In a row that was decoded straight from JSON, the keys that name attributes. Each is in the field `raw_KEY`."""


class WholeRow(Row, kw_only=True):
    """A row that keeps the record that it was made of, for a format that enters its requests only later."""

    record: Any = None

    @staticmethod
    def decode(line: bytes) -> Record:
        """May give the record of a usual JSON line faster than the general parser, which gets those that it refuses."""
        raise msgspec.DecodeError


R = TypeVar("R", bound=Row)


@functools.cache
def fields_by_key(row_type: type[Row]) -> dict[str, str]:
    return {key: field for key, (field, _) in _ranked_fields(row_type).items()}


@functools.cache
def _ranked_fields(row_type: type[Row]) -> dict[str, tuple[str, int]]:
    """Returns the field and the rank of each key. A field's name and aliases rank 0, and its fallbacks behind them."""
    names = {name: name for name in row_type.__struct_encode_fields__} | row_type.ALIASES
    ranked = {squash(key): (field, 0) for key, field in names.items()}
    for field in row_type.__struct_encode_fields__:
        for rank, key in enumerate([*map(squash, row_type.FALLBACKS.get(field, ())), *OTHER_NAMES.get(field, ())], 1):
            ranked.setdefault(key, (field, rank))
    return ranked


def keys_for(field: str, record: Record, row_type: type[Row]) -> list[str]:
    """Returns the record's keys that have a value for a field, and first the one that counts."""
    ranked = _ranked_fields(row_type)
    keys = [key for key, value in record.items() if value not in (None, "") and squash(key) in ranked]
    return sorted((key for key in keys if ranked[squash(key)][0] == field), key=lambda key: ranked[squash(key)])


def is_fallback(key: str, row_type: type[Row]) -> bool:
    return _ranked_fields(row_type)[squash(key)][1] > 0


def fields_in(keys: Iterable[str], row_type: type[Row]) -> set[str]:
    known = fields_by_key(row_type)
    return {known[squash(key)] for key in keys if squash(key) in known}


def to_row(record: object, row_type: type[R]) -> R:
    if isinstance(record, BadRow):
        raise record
    if not isinstance(record, dict):
        raise BadRow(f"expected a JSON object, found {shown(record)}")
    ranked = _ranked_fields(row_type)
    values: Record = {}
    found = [(ranked[name], value) for key, value in record.items() if (name := squash(key)) in ranked]
    for (field, rank), value in sorted(found, key=lambda entry: entry[0][1]):
        if value is None or (rank and values.get(field, "") != ""):
            continue
        if value == "" and (rank or msgspec.inspect.StrType not in _kinds(row_type)[field]):
            continue
        if isinstance(value, str):
            value = _from_text(field, value, _kinds(row_type)[field])
        if not rank and values.get(field, value) is not value and values[field] != value:
            raise BadRow(f"{field} is given twice, as {shown(values[field])} and {shown(value)}")
        values[field] = value
    if issubclass(row_type, WholeRow):
        values["record"] = record
    try:
        return msgspec.convert(values, row_type, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadRow(_reword(str(error), values)) from None


def scope_of(model: Name | None, adapter: Adapter | None, cache_salt: Name | None) -> tuple[str, ...] | None:
    """Returns what must be equal for two requests to share blocks. The adapter 0 is vLLM's word for none."""
    if model is None and adapter is None and cache_salt is None:
        return None
    names = model, None if adapter in (0, "0") else adapter, cache_salt
    scope = tuple("" if name is None else str(name) for name in names)
    return scope if any(scope) else None


def shown(value: object) -> str:
    """Quotes a value for a message. It keeps what an object holds to itself, as a log's headers hold secrets."""
    if isinstance(value, dict):
        return f"an object with the keys {brief(list(value))}" if value else "{}"
    if isinstance(value, list) and not all(isinstance(item, int | float) for item in value):
        return "a list"
    return (
        "an object written as text" if isinstance(value, str) and re.search(r"\{\s*\\?['\"]", value) else brief(value)
    )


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
    if msgspec.inspect.StrType in kinds or msgspec.inspect.AnyType in kinds:
        return text
    text = _NUMPY_WRAPPER.sub("", text).strip()
    if msgspec.inspect.ListType in kinds and not (msgspec.inspect.IntType in kinds and text.isdecimal()):
        if "..." in text:
            raise BadRow(f"{field} is cut short by '...', as NumPy prints a long array: write it as a whole list")
        return re.findall(r"""[^\s,;|\[\]()'"]+""", text)
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
        raise BadRow(f"{field} is {brief(text)}, where the mark may part thousands or decimals: write plain digits")
    return re.sub(r"\D", "", text) if re.fullmatch(THOUSANDS, text) else text.removeprefix("+")


def _reword(message: str, values: Record) -> str:
    if missing := re.fullmatch(r"Object missing required field `(\w+)`", message):
        return f"{missing[1]} is missing"
    if wrong := re.fullmatch(r"Expected (.*?)(, got .*)? - at `\$\.(\w+)(.*)`", message):
        expected = wrong[1].replace("`", "").replace(" | null", "").replace(" | ", " or ")
        found = "is wrong" if wrong[4] else f"is {shown(values[wrong[3]])}"
        return f"{wrong[3]}{wrong[4]} {found}: expected {expected}"
    return message.replace("`", "")
