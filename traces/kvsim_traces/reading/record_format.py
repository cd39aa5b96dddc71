"""A format that takes each record whole, so that it can account for every field."""

from typing import cast

from kvsim_base.sources import Source
from kvsim_traces.reading.format import Format
from kvsim_traces.reading.records import Records, records_of
from kvsim_traces.reading.rows import Record, Row, to_row
from kvsim_traces.reading.user_columns import Renamer


class RecordFormat(Format[Row]):
    """Its `row_type` only declares the fields that --columns may name."""

    def records(self, source: Source) -> Records:
        if not self.options.columns:
            return records_of(source)
        rename = Renamer(self.options.columns, self.row_type)
        return ((line, rename(record)) for line, record in records_of(source))

    def take(self, record: object) -> None:
        if not isinstance(record, dict):
            to_row(record, Row)  # it words the fault
        self.add_record(cast(Record, record))

    def add_record(self, record: Record) -> None:
        """Enters a record's requests in the ledger, or raises BadRow."""
        raise NotImplementedError
