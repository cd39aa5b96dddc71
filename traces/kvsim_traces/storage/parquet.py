"""Defines and writes kvsim's Parquet form: a row a request, with no text or ids. See docs/guides/traces.md."""

import zlib
from collections.abc import Iterable
from typing import IO, Literal, TypeAlias

import msgspec
import numpy as np

from kvsim_base.errors import brief
from kvsim_traces.attributes import ABSENT, CONVERSATION_NAME, Attribute
from kvsim_traces.columns import Column, TraceColumns
from kvsim_traces.storage.codes import encode

NEWEST_VERSION = 4
"""Format 2 adds attributes, 3 decimals, and 4 fixed codes. A trace is written in the oldest format that holds it."""
StoredAs: TypeAlias = Literal["number", "code", "millionths"]
METADATA_KEY = b"kvsim"
PLAIN_COLUMNS = ("arrival_ns", "prompt_tokens", "output_tokens", "conversation", "delay_ns")
SHARING_COLUMNS = ("shared_tokens", "shares_with")
_CODES_SHOWN = 8


class Metadata(msgspec.Struct, omit_defaults=True):
    """What a file says of itself, as JSON under `METADATA_KEY`."""

    format_version: int
    answers_recur: bool
    block_size: int | None
    assumptions: tuple[str, ...]
    turns: str
    attributes: dict[str, StoredAs] = {}
    checksum: int | None = None
    """The first release wrote none."""


def checksum_of(metadata: Metadata, columns: Iterable[Column]) -> int:
    """Returns a CRC-32 of all that makes the trace. Parquet's own checksums leave out row counts and metadata."""
    checksum = zlib.crc32(msgspec.json.encode(msgspec.structs.replace(metadata, checksum=None)))
    for column in columns:
        checksum = zlib.crc32(np.ascontiguousarray(column, "<i8").data, checksum)
    return checksum


def write_parquet(trace: TraceColumns, file: IO[bytes]) -> list[str]:
    """Writes the trace, and returns notes that say which code stands for which text."""
    import pyarrow
    import pyarrow.parquet

    columns = {name: getattr(trace, name) for name in PLAIN_COLUMNS}
    columns |= zip(SHARING_COLUMNS, trace.sharing(), strict=True)
    # The column `conversation` is already the code of a conversation's name.
    kept = {name: found for name, found in trace.attributes.items() if name != CONVERSATION_NAME}
    stored_as = {name: _stored_as(attribute) for name, attribute in kept.items()}
    coded = {name: encode(name, attribute) for name, attribute in kept.items() if attribute.is_text}
    attributes = {name: coded[name][0] if name in coded else attribute.column for name, attribute in kept.items()}
    has_words = any(((codes < 0) & (codes != ABSENT)).any() for codes, _ in coded.values())
    origin = trace.origin
    metadata = Metadata(
        format_version=4 if has_words else 3 if "millionths" in stored_as.values() else 2 if attributes else 1,
        answers_recur=trace.answers_recur,
        block_size=origin.block_size,
        assumptions=origin.assumptions,
        turns=origin.turns,
        attributes=stored_as,
    )
    metadata.checksum = checksum_of(metadata, [*columns.values(), *attributes.values()])
    columns |= {name: pyarrow.array(column, mask=column == ABSENT) for name, column in attributes.items()}
    fields = [(name, "int64", name in attributes) for name in columns]
    table = pyarrow.table(columns, pyarrow.schema(fields, {METADATA_KEY: msgspec.json.encode(metadata)}))
    pyarrow.parquet.write_table(table, file, compression="zstd", use_dictionary=False, write_page_checksum=True)
    return [_codes_note(name, labels) for name, (_, labels) in coded.items() if labels]


def _stored_as(attribute: Attribute) -> StoredAs:
    return "code" if attribute.is_text else "millionths" if attribute.is_decimal else "number"


def _codes_note(name: str, labels: list[str]) -> str:
    codes = [f"{code} for {brief(label)}" for code, label in enumerate(labels[:_CODES_SHOWN])]
    if len(labels) > _CODES_SHOWN:
        codes.append("and so on as they first appear")
    return f"Parquet holds no text, so {name} is stored as a code: {', '.join(codes)}."
