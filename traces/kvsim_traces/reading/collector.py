"""Feeds a format the rows of its files, and keeps track of those that cannot be read."""

from collections.abc import Callable
from typing import cast

import numpy as np
from numpy.typing import NDArray

from kvsim_base.errors import InputError
from kvsim_base.json_files import TOO_DEEP
from kvsim_base.progress import ProgressMeter
from kvsim_base.sources import Source
from kvsim_traces.reading.format import AnyFormat
from kvsim_traces.reading.record_format import RecordFormat
from kvsim_traces.reading.records import records_of
from kvsim_traces.reading.rows import BadRow, Record, Row, to_row
from kvsim_traces.reading.user_columns import Renamer

Mask = NDArray[np.bool_]


class Collector:
    """Reads all files when it is made. Checks that need all rows then strike rows out with `reject`."""

    def __init__(self, format: AnyFormat, sources: list[Source]) -> None:
        self.format = format
        self.options = format.options
        self.ledger = format.ledger
        self.sources = format.prepare(sources)
        self.notes: list[str] = []
        self.skipped = 0
        self.first_skipped = ""
        struck_rows = self._read_whole_records(format) if isinstance(format, RecordFormat) else self._read_rows()
        self.kept: Mask = np.ones(len(self.ledger.tip), bool)
        self.kept[struck_rows] = False
        self._need_rows()

    def reject(self, rows: Mask, cause: Callable[[int], str], mend: str = "Mend the row") -> None:
        """Skips these rows, or refuses the trace. `cause` words the fault of one row."""
        if (rows := rows & self.kept).any():
            first = int(rows.argmax())
            source = self.sources[self.ledger.files[first]]
            self._skip(source, self.ledger.lines[first], cause(first), mend, int(rows.sum()))
            self.kept &= ~rows
            self._need_rows()

    def error(self, row: int, cause: str) -> InputError:
        """Returns the error for a fault that skipping rows would not cure."""
        return self.sources[self.ledger.files[row]].error(cause, self.ledger.lines[row])

    def _read_rows(self) -> list[int]:
        for index, source in enumerate(self.sources):
            self.ledger.file = index
            self._read(source)
        self.format.finish()
        return []

    def _read_whole_records(self, format: RecordFormat) -> list[int]:
        """Returns the rows that the format struck out. It shows progress, since such a format tokenizes."""
        format.skip = lambda file, line, cause: self._skip(self.sources[file], line, cause, "Mend the row", 1)
        format.struck_rows = []
        ledger, rename = self.ledger, Renamer(self.options.columns or {}, format.row_type)
        line_counts = list(map(_line_count, self.sources))
        lines_before, lines = 0, sum(line_counts)
        with ProgressMeter("Reading") as meter:
            for ledger.file, source in enumerate(self.sources):
                for ledger.line, record in records_of(source):
                    try:
                        if not isinstance(record, dict):
                            to_row(record, Row)  # it words the fault
                        format.add_record(cast(Record, rename(record) if self.options.columns else record))
                    except BadRow as error:
                        format.skip(ledger.file, ledger.line, str(error))
                    except RecursionError:  # JSON in strings, within JSON in strings
                        format.skip(ledger.file, ledger.line, TOO_DEEP)
                    meter.update((lines_before + ledger.line) / lines)
                lines_before += line_counts[ledger.file]
            format.finish()
        return format.struck_rows

    def _read(self, source: Source) -> None:
        ledger, add, row_type = self.ledger, self.format.add, self.format.row_type
        attributes, tips = self.format.attributes, ledger.tip
        for line, record in records_of(source, row_type, self.options.columns, attributes.names_attribute):
            ledger.line, first_row = line, len(tips)
            try:
                if isinstance(record, row_type):
                    add(record)
                    if record.ATTRIBUTE_KEYS:
                        attributes.read_decoded(record, first_row)
                else:
                    add(to_row(record, row_type))
                    attributes.read(cast(Record, record), first_row)
            except BadRow as error:
                self._skip(source, line, str(error), "Mend the row", 1)

    def _skip(self, source: Source, line: int, cause: str, mend: str, rows: int) -> None:
        if not self.options.skip_bad_rows:
            raise source.error(f"{cause}. {mend}, or pass --skip-bad-rows", line)
        self.skipped += rows
        self.first_skipped = self.first_skipped or str(source.error(cause, line))

    def _need_rows(self) -> None:
        if not self.kept.any():
            cause = f"the first bad row: {self.first_skipped}" if self.skipped else "check the step that wrote it"
            raise self.sources[0].error(f"holds no requests that can be read; {cause}")


def _line_count(source: Source) -> int:
    return 1 + (sum(chunk.count(b"\n") for chunk in source.chunks()) if source.frame is None else len(source.frame))
