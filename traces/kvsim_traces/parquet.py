"""kvsim's own Parquet form: a row for each request, with no text and no ids. docs/traces.md lists its columns."""

import dataclasses
from typing import IO, Any

import msgspec
import numpy as np

from kvsim_base.files import check_version
from kvsim_base.limits import MAX_FILE_BYTES
from kvsim_base.sources import Source
from kvsim_traces.limits import MAX_REQUEST_TOKENS
from kvsim_traces.trace import Column, Origin, Trace, previous_turn

VERSION = 1
_KEY = b"kvsim"
_PLAIN = ("arrival_ns", "prompt_tokens", "output_tokens", "conversation", "delay_ns")


class _About(msgspec.Struct):
    format_version: int
    answers_recur: bool
    block_size: int | None
    assumptions: tuple[str, ...]
    turns: str


def write_parquet(trace: Trace, file: IO[bytes]) -> None:
    import pyarrow
    import pyarrow.parquet

    columns = {name: getattr(trace, name) for name in _PLAIN}
    columns["shared_tokens"], columns["shares_with"] = trace.sharing()
    about = _About(VERSION, trace.answers_recur, trace.origin.block_size, trace.origin.assumptions, trace.origin.turns)
    schema = pyarrow.schema([(name, "int64", False) for name in columns], {_KEY: msgspec.json.encode(about)})
    table = pyarrow.table(columns, schema)
    pyarrow.parquet.write_table(table, file, compression="zstd", use_dictionary=False, write_page_checksum=True)


def read_parquet(source: Source) -> Trace | Source:
    """A Parquet file that another program wrote comes back as a source of records."""
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(source.path or source.open(), page_checksum_verification=True)
        if file.metadata.num_rows * file.metadata.num_columns * 8 > MAX_FILE_BYTES:
            raise source.error(f"unpacks to more than the limit of {MAX_FILE_BYTES >> 30} GiB; split it")
        table = file.read(use_threads=False)
        if _KEY in (table.schema.metadata or {}):
            return _trace_of(table, source)
        if "shares_with" in table.column_names:
            raise source.error("was a kvsim trace, but has lost its format version; convert the original again")
        return dataclasses.replace(source, frame=table.to_pandas(types_mapper=_keeping_integers))
    except (pyarrow.ArrowException, OSError, KeyError, UnicodeError, msgspec.DecodeError) as error:
        cause = str(error).partition("\n")[0][:120]
        raise source.error(f"is cut short or damaged ({cause}); copy or convert it again") from None


def _keeping_integers(kind: Any) -> Any:
    """A column with gaps would turn into floats, which cannot hold 64-bit ids or times."""
    import pandas as pd
    import pyarrow

    return pd.ArrowDtype(kind) if pyarrow.types.is_integer(kind) else None


def _trace_of(table: Any, source: Source) -> Trace:
    stored = table.schema.metadata[_KEY]
    check_version(source.name, "trace", msgspec.json.decode(stored, type=dict).get("format_version"), VERSION)
    about = msgspec.json.decode(stored, type=_About)
    names = (*_PLAIN, "shares_with", "shared_tokens")
    if not len(table) or any(table[name].type != "int64" or table[name].null_count for name in names):
        raise source.error("has no rows, or a column that is not all whole numbers; convert the original again")
    arrival, prompt, output, conversation, delay, earlier, shared = (_as_array(table[name]) for name in names)
    known = np.maximum(prompt, 1) + output * about.answers_recur
    brings = shared < known
    other = np.clip(earlier, 0, len(earlier) - 1)
    on_its_lane = (earlier < np.arange(len(known))) & (shared[other] < shared) & (shared <= known[other])
    rules = {
        "arrival_ns": (np.diff(arrival, prepend=0) >= 0) & (arrival >= 0) & (arrival < 1 << 61),
        "prompt_tokens": (prompt >= 0) & (prompt <= MAX_REQUEST_TOKENS),
        "output_tokens": (output >= 0) & (output <= MAX_REQUEST_TOKENS),
        "delay_ns": (delay == -1) | ((delay >= 0) & (delay < 1 << 59) & _has_previous(conversation, delay)),
        "shared_tokens": (shared <= known) & np.where(earlier < 0, shared == 0, on_its_lane),
    }
    for name, holds in rules.items():
        if not holds.all():
            raise source.error(f"row {holds.argmin() + 1} has an impossible {name}; convert the original again")
    own_lane = np.cumsum(brings) - 1
    shared_lane = np.where(earlier < 0, -1, own_lane[other])
    origin = Origin(source.name, "parquet", about.block_size, "ns", about.assumptions, turns=about.turns)
    lanes = np.where(brings, own_lane, shared_lane), shared_lane[brings], shared[brings]
    return Trace(origin, arrival, prompt, output, conversation, delay, *lanes, about.answers_recur)


def _has_previous(conversation: Column, delay_ns: Column) -> Any:
    return (delay_ns < 0).all() or previous_turn(conversation) >= 0


def _as_array(column: Any) -> Column:
    """`to_numpy` would import pandas, which takes longer than all the rest."""
    whole = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return np.frombuffer(whole.buffers()[1], np.int64, len(whole), whole.offset * 8)
