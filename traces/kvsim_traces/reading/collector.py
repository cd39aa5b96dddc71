"""Feeds a format the rows of its files, and keeps track of those that cannot be read."""

from collections.abc import Callable
from typing import cast

import numpy as np
from numpy.typing import NDArray

from kvsim_base.errors import InputError
from kvsim_base.sources import Source
from kvsim_traces.reading.format import AnyFormat
from kvsim_traces.reading.records import records_of
from kvsim_traces.reading.rows import BadRow, Record, to_row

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
        for index, source in enumerate(self.sources):
            self.ledger.file = index
            self._read(source)
        format.finish()
        self.kept: Mask = np.ones(len(self.ledger.tip), bool)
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
