"""Takes the rows of any format and makes a Trace of them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kvsim_traces.errors import InputError, brief
from kvsim_traces.lanes import NO_LANE, LaneBuilder
from kvsim_traces.reading.json_records import json_records
from kvsim_traces.reading.options import NS_PER_UNIT, ReadOptions
from kvsim_traces.reading.rows import BadRow, R, to_row
from kvsim_traces.reading.sources import Source
from kvsim_traces.trace import Origin, Trace


class Collector:
    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.notes: list[str] = []
        self._lanes = LaneBuilder()
        self._rows: list[tuple[int, int, int, int, int]] = []
        self._times: list[float] = []
        self._skipped: list[str] = []
        self._source = Source("")
        self._line = 0

    def rows(self, source: Source, row_type: type[R]) -> Iterator[R]:
        self._source = source
        for self._line, record in json_records(source, row_type):
            try:
                if isinstance(record, BadRow):
                    raise record
                yield record if isinstance(record, row_type) else to_row(record, row_type)
            except BadRow as error:
                self.reject(str(error))

    def reject(self, cause: str) -> None:
        if not self.options.skip_bad_rows:
            raise self._source.error(f"{cause}. Mend the row, or pass --skip-bad-rows", self._line)
        self._skipped.append(str(self._source.error(cause, self._line)))

    def add(self, time: float, prompt_tokens: int, output_tokens: int, ids: list[Any]) -> None:
        if not 0 <= time < 1e19:
            return self.reject(f"the time is {brief(time)}: expected a number from 0")
        if prompt_tokens == 0:
            return self.reject("the prompt has 0 tokens")
        self._times.append(time)
        self._rows.append((self._line, prompt_tokens, output_tokens, len(ids), self._lanes.add(ids)))
        return None

    def finish(self, name: str, format: str, time_unit: str, block_size: int) -> Trace:
        if self._skipped:
            self.notes.append(f"Bad rows skipped: {len(self._skipped):,}. The first: {self._skipped[0]}.")
        if not self._rows:
            raise InputError(f"{name}: holds no requests that can be read")
        line, prompt_tokens, output_tokens, id_count, tip = np.array(self._rows, np.int64).T.copy()
        block_size = self.options.trace_block_size or block_size
        wrong = np.flatnonzero((id_count != -(-prompt_tokens // block_size)) | (tip == NO_LANE))
        if len(wrong):
            row = wrong[0]
            cause = f"{id_count[row]} ids do not fit {prompt_tokens[row]} tokens at {block_size} tokens an id"
            raise self._source.error(f"{cause}; set --trace-block-size", int(line[row]))
        time_unit = self.options.time_unit or time_unit
        times = np.array(self._times)
        arrival_ns = np.rint((times - times.min()) * NS_PER_UNIT[time_unit]).astype(np.int64)
        order = np.argsort(arrival_ns, kind="stable")
        unsorted = bool((np.diff(arrival_ns) < 0).any())
        if unsorted:
            self.notes.append("The rows were not in time order, and were sorted.")
        none = np.full(len(tip), -1)
        origin = Origin(name, format, block_size, time_unit, tuple(self.notes))
        lanes = np.array(self._lanes.parent), np.array(self._lanes.start) * block_size
        trace = Trace(origin, arrival_ns, prompt_tokens, output_tokens, none, none, tip, *lanes)
        return trace.take(order) if unsorted else trace
