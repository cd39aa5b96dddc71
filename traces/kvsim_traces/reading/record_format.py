"""A format that takes each record whole, so that it can account for every field."""

from collections.abc import Callable

from kvsim_traces.reading.format import Format
from kvsim_traces.reading.rows import Record, Row


class RecordFormat(Format[Row]):
    """Its `row_type` only declares the fields that --columns may name."""

    skip: Callable[[int, int, str], None]
    """Takes the file, the line and the cause of a bad request. It raises unless bad rows are skipped."""
    struck_rows: list[int]
    """The ledger's rows that proved bad after they were entered."""

    def add_record(self, record: Record) -> None:
        """Enters a record's requests in the ledger, or raises BadRow."""
        raise NotImplementedError
