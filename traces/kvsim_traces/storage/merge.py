"""Merges traces that were stored as Parquet. They hold no ids and no text, so they have nothing in common."""

import dataclasses
from typing import Any

import numpy as np

from kvsim_base.errors import InputError
from kvsim_traces.attributes import ABSENT, Attribute, vocabulary_of
from kvsim_traces.columns import LANE_COLUMNS, REQUEST_COLUMNS
from kvsim_traces.storage.codes import decode, encode
from kvsim_traces.trace import Trace


def merged(traces: list[Trace]) -> Trace:
    """Returns the requests of all these traces in arrival order."""
    first = traces[0]
    if len(traces) == 1:
        return first
    if len({trace.answers_recur for trace in traces}) > 1:
        raise InputError(f"{first.origin.name}: answers recur in some of these traces only; convert them alike")
    columns: dict[str, list[Any]] = {name: [] for name in REQUEST_COLUMNS + LANE_COLUMNS}
    offsets = dict.fromkeys(columns, 0)
    for trace in traces:
        for name, parts in columns.items():
            parts.append(np.where(getattr(trace, name) < 0, -1, getattr(trace, name) + offsets[name]))
        offsets["conversation"] += int(trace.conversation.max()) + 1
        offsets["tip"] = offsets["lane_parent"] = offsets["tip"] + len(trace.lane_parent)
    joined: Any = {name: np.concatenate(parts) for name, parts in columns.items()}
    names = dict.fromkeys(name for trace in traces for name in trace.attributes)
    attributes = {name: _joined_attribute(name, traces) for name in names}

    assumptions = [assumption for trace in traces for assumption in trace.origin.assumptions]
    assumptions.append("Different files share no blocks.")
    for name, attribute in attributes.items():
        has_codes = len(attribute.labels or ()) > len(vocabulary_of(name))
        if has_codes and sum(name in trace.attributes for trace in traces) > 1:
            assumptions.append(f"Different files share no {name}: each file's codes follow those of the one before.")
    sizes = {trace.origin.block_size for trace in traces}
    block_size = sizes.pop() if len(sizes) == 1 else None
    origin = dataclasses.replace(first.origin, block_size=block_size, assumptions=tuple(dict.fromkeys(assumptions)))
    unsorted = dataclasses.replace(first, origin=origin, attributes=attributes, **joined)
    return unsorted.take(np.argsort(unsorted.arrival_ns, kind="stable"))


def _joined_attribute(name: str, traces: list[Trace]) -> Attribute:
    parts = [trace.attributes.get(name) or Attribute(np.full(len(trace), ABSENT)) for trace in traces]
    if not any(part.is_text for part in parts):
        return Attribute(np.concatenate([part.column for part in parts]), None, any(part.is_decimal for part in parts))
    columns, offset = [], 0
    for codes, texts in (encode(name, part) for part in parts):
        columns.append(np.where(codes < 0, codes, codes + offset))  # fixed codes mean the same in every file
        offset += len(texts)
    return decode(name, np.concatenate(columns))
