"""Feeds a format the rows of its files, and keeps track of those that cannot be read."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from kvsim_base.errors import InputError, brief
from kvsim_base.json_files import TOO_DEEP
from kvsim_base.progress import ProgressMeter
from kvsim_base.sources import Source
from kvsim_traces.reading.format import AnyFormat
from kvsim_traces.reading.rows import BadRow

Mask = NDArray[np.bool_]


class Collector:
    """Reads all files when it is made. Checks that need all rows then strike rows out with `reject`."""

    def __init__(self, format: AnyFormat, sources: list[Source], shows_progress: bool = True) -> None:
        self.format = format
        self.options = format.options
        self.ledger = format.ledger
        self.sources = format.prepare(sources)
        self.notes: list[str] = []
        self.skipped = 0
        self.first_skipped = ""
        format.skip = lambda file, line, cause: self._skip(self.sources[file], line, cause, "Mend the row", 1)
        self._read(shows_progress and format.is_slow)
        del format.skip  # it makes a cycle, which would keep the ledger until the next collection of garbage
        self.kept: Mask = np.ones(len(self.ledger.tip), bool)
        self.kept[format.struck_rows] = False
        self._need_rows()
        if format.nests_requests and (absent := format.inner_columns.never_found()):
            raise self.sources[0].error(f"no request in it has {brief(absent[0])}, which --columns names")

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

    def _read(self, shows_progress: bool) -> None:
        format, ledger, take = self.format, self.ledger, self.format.take
        line_counts = [_line_count(source) if shows_progress else 0 for source in self.sources]
        lines_before, lines = 0, sum(line_counts)
        with ProgressMeter("Reading", shows_progress) as meter:
            for ledger.file, source in enumerate(self.sources):
                for ledger.line, record in format.records(source):
                    try:
                        take(record)
                    except BadRow as error:
                        format.skip(ledger.file, ledger.line, str(error))
                    except RecursionError:  # JSON in strings, within JSON in strings
                        format.skip(ledger.file, ledger.line, TOO_DEEP)
                    if shows_progress:
                        meter.update((lines_before + ledger.line) / lines)
                lines_before += line_counts[ledger.file]
            format.finish()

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
