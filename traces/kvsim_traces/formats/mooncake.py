"""Mooncake JSON lines: a time in milliseconds, two lengths, and an id for each 512 tokens."""

from kvsim_traces.reading.collector import Collector
from kvsim_traces.reading.rows import Name, Row, Tokens
from kvsim_traces.reading.sources import Source


class MooncakeRow(Row):
    timestamp: float
    input_length: Tokens
    output_length: Tokens
    hash_ids: list[Name]


def read(source: Source, collector: Collector) -> None:
    for row in collector.rows(source, MooncakeRow):
        collector.add(row.timestamp, row.input_length, row.output_length, row.hash_ids)
