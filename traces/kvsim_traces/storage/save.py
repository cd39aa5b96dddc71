"""Writes a trace as Parquet, or as Mooncake JSON lines for other tools."""

import contextlib
import dataclasses
import gzip
import os
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any

import msgspec

from kvsim_base.errors import InputError
from kvsim_base.files import check_writable, replacing
from kvsim_traces.attributes import CONVERSATION_NAME
from kvsim_traces.columns import TraceColumns
from kvsim_traces.storage.parquet import write_parquet

_MOONCAKE_ID_TOKENS = 512
_FINEST_ID_TOKENS = 16


def check_trace_path(path: str | os.PathLike[str], inputs: Iterable[str] = ()) -> None:
    check_writable(path, inputs)
    if not re.search(r"\.(parquet|jsonl(\.gz|\.zst)?)$", str(path).lower()):
        raise InputError(f"{path}: the name must say the format; end it in .parquet, .jsonl, .jsonl.gz or .jsonl.zst")


def save_trace(trace: TraceColumns, path: str | os.PathLike[str], id_tokens: int | None = None) -> list[str]:
    """Writes the format that the name ends in, and returns notes on what that format could not hold."""
    check_trace_path(path)
    name = str(path).lower()
    with replacing(path) as file:
        if name.endswith(".parquet"):
            return write_parquet(trace, file)
        with _compressing(file, name) as stream:
            return write_mooncake(trace, stream, id_tokens)


def write_mooncake(trace: TraceColumns, file: IO[bytes], id_tokens: int | None = None) -> list[str]:
    own_size = trace.origin.block_size
    size = id_tokens or (own_size if own_size and own_size > 1 else _FINEST_ID_TOKENS)
    trace = dataclasses.replace(trace, prompt_tokens=trace.prompt_tokens.clip(1))
    columns = trace.arrival_ns, trace.delay_ns, trace.prompt_tokens, trace.output_tokens, trace.conversation
    rows = zip(*(column.tolist() for column in columns), _ids(trace, size), strict=True)
    attributes = {name: attribute.values() for name, attribute in trace.attributes.items()}
    for index, (arrival_ns, delay_ns, prompt_tokens, output_tokens, conversation, ids) in enumerate(rows):
        row: dict[str, Any] = {"timestamp": _ms(arrival_ns)} if delay_ns < 0 else {"delay": _ms(delay_ns)}
        row |= {"input_length": prompt_tokens, "output_length": output_tokens, "hash_ids": ids}
        row |= {"block_size": size} if size != _MOONCAKE_ID_TOKENS else {}
        row |= {"session_id": str(conversation)} if conversation >= 0 else {}
        row |= {name: values[index] for name, values in attributes.items() if values[index] is not None}
        if row.get(CONVERSATION_NAME) == row.get("session_id"):
            row.pop(CONVERSATION_NAME, None)
        file.write(msgspec.json.encode(row) + b"\n")
    notes = []
    if size != own_size:
        notes.append(f"An id stands for {size} tokens, so sharing that ends inside such a block is lost.")
    if trace.answers_recur:
        notes.append("Mooncake rows have no ids for answers; read them with --answers-recur.")
    return notes


def _ids(trace: TraceColumns, size: int) -> Iterator[list[int]]:
    """Numbers blocks from 0 as they first appear. A block belongs to the lane of its last token."""
    parent, start = trace.lane_parent.tolist(), trace.lane_start.tolist()
    numbers: list[list[int]] = [[] for _ in parent]
    count = 0
    for lane, tokens in zip(trace.tip.tolist(), trace.prompt_tokens.tolist(), strict=True):
        stretches, end = [], -(-tokens // size)
        while lane >= 0:
            if start[lane] < tokens:
                stretches.append((lane, end - start[lane] // size))
                end = start[lane] // size
            lane = parent[lane]
        ids: list[int] = []
        for lane, blocks in reversed(stretches):
            fresh = max(blocks - len(numbers[lane]), 0)
            numbers[lane] += range(count, count + fresh)
            count += fresh
            ids += numbers[lane][:blocks]
        yield ids


def _ms(ns: int) -> float:
    return ns / 10**6 if ns % 10**6 else ns // 10**6


def _compressing(file: IO[bytes], name: str) -> Any:
    if name.endswith(".zst"):
        import pyarrow

        return pyarrow.CompressedOutputStream(file, "zstd")
    return gzip.GzipFile("", "wb", 6, file, mtime=0) if name.endswith(".gz") else contextlib.nullcontext(file)
