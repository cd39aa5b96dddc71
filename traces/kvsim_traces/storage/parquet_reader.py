"""Reads kvsim's Parquet form, and refuses a file that is not as it was written."""

import base64
import binascii
import dataclasses
from typing import Any

import msgspec
import numpy as np

from kvsim_base.errors import InputError
from kvsim_base.files import check_version
from kvsim_base.limits import MAX_FILE_BYTES
from kvsim_base.sources import Source
from kvsim_traces.attributes import ABSENT, Attribute
from kvsim_traces.columns import Column, Origin, previous_turn
from kvsim_traces.limits import MAX_REQUEST_TOKENS
from kvsim_traces.storage.codes import decode, is_code
from kvsim_traces.storage.parquet import (
    METADATA_KEY,
    NEWEST_VERSION,
    PLAIN_COLUMNS,
    SHARING_COLUMNS,
    Metadata,
    checksum_of,
)
from kvsim_traces.trace import Trace


def read_parquet(source: Source) -> Trace | Source:
    """Returns the stored trace. A Parquet file that another program wrote comes back as a source of records."""
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(source.path or source.open(), page_checksum_verification=True)
        if file.metadata.num_rows * file.metadata.num_columns * 8 > MAX_FILE_BYTES:
            raise source.error(f"unpacks to more than the limit of {MAX_FILE_BYTES >> 30} GiB; split it")
        table = file.read(use_threads=False)
        if len(table) != file.metadata.num_rows:
            raise _damaged(source, f"{len(table):,} rows can be read, and it says it has {file.metadata.num_rows:,}")
        if METADATA_KEY in (table.schema.metadata or {}):
            return _checked_trace(table, file.metadata, source)
        if "shares_with" in table.column_names:
            raise source.error("was a kvsim trace, but has lost its format version; convert the original again")
        return dataclasses.replace(source, frame=table.to_pandas(types_mapper=_keeping_integers))
    except (pyarrow.ArrowException, OSError, KeyError, UnicodeError, binascii.Error, msgspec.DecodeError) as error:
        raise _damaged(source, str(error).partition("\n")[0][:120]) from None


def _damaged(source: Source, cause: str) -> InputError:
    return source.error(f"is cut short or damaged ({cause}); copy or convert it again")


def _keeping_integers(kind: Any) -> Any:
    """A column with gaps would turn into floats, which cannot hold 64-bit ids or times."""
    import pandas as pd
    import pyarrow

    return pd.ArrowDtype(kind) if pyarrow.types.is_integer(kind) else None


def _checked_trace(table: Any, footer: Any, source: Source) -> Trace:
    stored = table.schema.metadata[METADATA_KEY]
    check_version(source.name, "trace", msgspec.json.decode(stored, type=dict).get("format_version"), NEWEST_VERSION)
    metadata = msgspec.json.decode(stored, type=Metadata)
    if metadata.checksum is None and _second_copy_of_metadata(footer) not in (None, stored):
        raise _damaged(source, "the two copies of its metadata differ")
    required = PLAIN_COLUMNS + SHARING_COLUMNS
    read = {name: table[name] for name in (*required, *metadata.attributes)}
    has_gaps = any(read[name].null_count for name in required)
    if not len(table) or has_gaps or any(column.type != "int64" for column in read.values()):
        raise source.error("has no rows, or a column that is not all whole numbers; convert the original again")
    columns = {name: _as_array(column) for name, column in read.items()}
    trace = _trace_of(columns, metadata, source)
    if metadata.checksum is not None and metadata.checksum != checksum_of(metadata, columns.values()):
        raise _damaged(source, "its content does not match its checksum")
    return trace


def _second_copy_of_metadata(footer: Any) -> bytes | None:
    """Returns the copy inside the schema that Arrow stores. In a file without a checksum, it is the only witness."""
    import pyarrow.ipc

    if (encoded := (footer.metadata or {}).get(b"ARROW:schema")) is None:
        return None
    schema = pyarrow.ipc.read_schema(pyarrow.py_buffer(base64.b64decode(encoded)))
    copy: bytes | None = (schema.metadata or {}).get(METADATA_KEY)
    return copy


def _trace_of(columns: dict[str, Column], metadata: Metadata, source: Source) -> Trace:
    arrival, prompt, output, conversation, delay, shared, earlier = (
        columns[n] for n in PLAIN_COLUMNS + SHARING_COLUMNS
    )
    known = np.maximum(prompt, 1) + output * metadata.answers_recur
    brings = shared < known
    other = np.clip(earlier, 0, len(earlier) - 1)
    on_its_lane = (earlier < np.arange(len(known))) & (shared[other] < shared) & (shared <= known[other])
    rules = {
        "arrival_ns": (arrival >= np.append(0, arrival[:-1])) & (arrival < 1 << 61),
        "prompt_tokens": (prompt >= 0) & (prompt <= MAX_REQUEST_TOKENS),
        "output_tokens": (output >= 0) & (output <= MAX_REQUEST_TOKENS),
        "delay_ns": _is_possible_delay(delay, conversation),
        "shared_tokens": (shared <= known) & np.where(earlier < 0, shared == 0, on_its_lane),
    }
    coded = [name for name, stored_as in metadata.attributes.items() if stored_as == "code"]
    rules |= {name: is_code(name, columns[name]) for name in coded}
    for name, holds in rules.items():
        if not holds.all():
            raise source.error(f"row {holds.argmin() + 1} has an impossible {name}; convert the original again")
    own_lane = np.cumsum(brings) - 1
    shared_lane = np.where(earlier < 0, -1, own_lane[other])
    origin = Origin(source.name, "parquet", metadata.block_size, "ns", metadata.assumptions, turns=metadata.turns)
    lanes = np.where(brings, own_lane, shared_lane), shared_lane[brings], shared[brings]
    attributes = {
        name: decode(name, columns[name])
        if name in coded
        else Attribute(columns[name], None, stored_as == "millionths")
        for name, stored_as in metadata.attributes.items()
    }
    return Trace(origin, arrival, prompt, output, conversation, delay, *lanes, metadata.answers_recur, attributes)


def _is_possible_delay(delay_ns: Column, conversation: Column) -> Any:
    """Tells for each request whether it has no delay, or a delay and a turn that it can follow."""
    has_none = delay_ns == -1
    if has_none.all():
        return has_none
    return has_none | ((delay_ns >= 0) & (delay_ns < 1 << 59) & (previous_turn(conversation) >= 0))


def _as_array(column: Any) -> Column:
    """Avoids `to_numpy`, which would import pandas and so take longer than all the rest."""
    if column.null_count:
        column = column.fill_null(ABSENT)
    whole = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return np.frombuffer(whole.buffers()[1], np.int64, len(whole), whole.offset * 8)
