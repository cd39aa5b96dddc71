"""The numbered records of any source: JSON, CSV or a DataFrame."""

import datetime
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kvsim_base.keys import squash
from kvsim_base.sources import Source
from kvsim_traces.reading.decoders import Decode, abridged, refuse, row_decoder
from kvsim_traces.reading.json_records import json_records
from kvsim_traces.reading.rows import BadRow, Record, Row, shown, takes_list
from kvsim_traces.reading.user_columns import Renamer

Records = Iterator[tuple[int, object]]
_SAMPLE_RECORDS = 8
_RECORDS_TO_FIND_COLUMNS = 1000
_STARTS_AS_JSON = re.compile(rb"[{\[]|[^\n]*\n\s*\{")  # the first line may be a bad one


def records_of(
    source: Source,
    row_type: type[Row] | None = None,
    columns: dict[str, str] | None = None,
    names_attribute: Callable[[str], bool] = lambda _: False,
) -> Records:
    """Yields each record with its line number. `columns` maps a field to the user's name for it."""
    if row_type is None or columns:
        return _records(source, row_type, columns, lambda _: refuse)
    return _records(source, row_type, columns, functools.partial(row_decoder, row_type, names_attribute))


def _records(
    source: Source, row_type: type[Row] | None, columns: dict[str, str] | None, decoder_for: Callable[[bytes], Decode]
) -> Records:
    rename = Renamer(columns or {}, row_type)
    fields = {squash(column): field for field, column in rename.columns.items()}
    if source.frame is not None:
        records = _frame_records(source.frame)
    elif _STARTS_AS_JSON.match((peeked := source.peek())[0]):
        records = json_records(source, *peeked, decoder_for)
    else:
        from kvsim_traces.reading.csv_records import csv_records

        records = csv_records(
            source, lambda name: row_type is not None and takes_list(row_type, fields.get(squash(name), name))
        )
    return ((line, rename(record)) for line, record in records) if columns else records


def sample_of(source: Source, columns: dict[str, str] | None = None) -> Record:
    """Returns each key of the first records, with the first value that it has. Of a list it keeps one item."""
    records = []
    sample: Record = {}
    decode = refuse if columns else abridged  # a column may lie anywhere in a list
    for line, record in itertools.islice(_records(source, None, columns, lambda _: decode), _RECORDS_TO_FIND_COLUMNS):
        records.append((line, record))
        if isinstance(record, dict):
            sample = _merged(sample, record)
        if len(records) >= _SAMPLE_RECORDS and sample.keys() >= set(columns or ()):
            break
    if not records:
        raise source.error("holds no requests; check the step that wrote it")
    if not sample:
        line, first = records[0]
        raise source.error(
            f"{first if isinstance(first, BadRow) else f'holds {shown(first)}, not a row'}; mend it", line
        )
    return sample


def _merged(sample: Record, record: Record, levels: int = 3) -> Record:
    """Fills the gaps of a sample, also in nested objects: the first request of a log may have no body."""
    merged = dict(sample)
    for key, value in record.items():
        if merged.get(key) is None:
            merged[key] = _shortened(value)
        elif levels > 1 and isinstance(value, dict) and isinstance(merged[key], dict):
            merged[key] = _merged(merged[key], value, levels - 1)
    return merged


def _shortened(value: object, levels: int = 4) -> object:
    """Cuts lists to their first item, as the samples of all files are held at once."""
    if levels and isinstance(value, list):
        return [_shortened(item, levels - 1) for item in value[:1]]
    if levels and isinstance(value, dict):
        return {key: _shortened(inner, levels - 1) for key, inner in value.items()}
    return value


def _frame_records(frame: Any) -> Records:
    import pandas as pd

    if frame.index.name is not None and frame.index.name not in frame.columns:
        frame = frame.reset_index()

    def plain(value: Any) -> object:
        if value is pd.NA or value is pd.NaT or (isinstance(value, float) and math.isnan(value)):
            return None
        if isinstance(value, datetime.timedelta):
            value += pd.Timestamp(0)
        if isinstance(value, datetime.datetime):
            return value.isoformat()
        if isinstance(value, list | tuple):
            return [item.item() if isinstance(item, np.generic) else item for item in value]
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else value

    names = list(map(str, frame.columns))
    for number, values in enumerate(frame.itertuples(index=False, name=None), 1):
        yield number, dict(zip(names, map(plain, values), strict=True))
