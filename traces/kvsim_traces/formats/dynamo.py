import re
from typing import Any, ClassVar

from kvsim_base.sources import Source
from kvsim_traces.reading.format import Format
from kvsim_traces.reading.options import ReadOptions
from kvsim_traces.reading.rows import (
    Adapter,
    BadRow,
    BlockSize,
    Name,
    PromptTokens,
    Record,
    Row,
    Time,
    Tokens,
    scope_of,
    to_row,
)
from kvsim_traces.reading.user_columns import value_at

_REPLAY_KEY = re.compile(rb'"replay"\s*:', re.IGNORECASE)


class Event(Row):
    event: Record | None = None  # a wrapper, in some logs
    event_type: str = "request_end"
    request: Record | None = None
    agent_context: Record | None = None

    # Only --columns fills these, and they then go before the nested fields of the same names.
    request_received_ms: Time | None = None
    input_length: PromptTokens | None = None
    output_tokens: Tokens | None = None
    session_id: Name | None = None
    model: Name | None = None
    adapter: Adapter | None = None
    cache_salt: Name | None = None


class Request(Row):
    request_received_ms: Time
    replay: Record
    output_tokens: Tokens | None = None
    model: Name | None = None


class Replay(Row):
    trace_block_size: BlockSize
    input_length: PromptTokens
    input_sequence_hashes: list[Name]


class Dynamo(Format[Event]):
    """Dynamo's own request logs (dynamo.request.trace.v1), in one file or in shards."""

    row_type = Event
    attribute_keys: ClassVar = {"total_time_ms": "e2e_ms"}
    time_unit = "ms"

    def __init__(self, options: ReadOptions, sample: Record) -> None:
        super().__init__(options, sample)
        self._other_events = self._without_model = 0
        self._models: dict[str, int] = {}

    @classmethod
    def recognises(cls, sample: Record) -> bool:
        return any(value_at(sample, path) is not None for path in ("request.replay", "event.request.replay"))

    @classmethod
    def claims(cls, sources: list[Source], samples: list[Record]) -> bool:
        """Other events may fill a log's start. One in which no request has hashes is left to the formats of text."""
        schemas = (value_at(sample, "schema") or value_at(sample, "event.schema") for sample in samples)
        return all(str(schema).startswith("dynamo.request.trace") for schema in schemas) and any(
            map(_has_replay, sources)
        )

    def add(self, row: Event) -> None:
        event = to_row(row.event, Event) if row.event else row
        if event.event_type != "request_end":
            self._other_events += 1
            return
        if event.request is None:
            raise BadRow("request is missing")
        request = to_row(event.request, Request)
        replay = to_row(request.replay, Replay)
        ids: Any = replay.input_sequence_hashes
        time = request.request_received_ms if row.request_received_ms is None else row.request_received_ms
        output_tokens = request.output_tokens if row.output_tokens is None else row.output_tokens
        session = value_at(event.agent_context, "session_id") if row.session_id is None else row.session_id
        scope = scope_of(self._number_of(row.model or request.model), row.adapter, row.cache_salt)
        self.ledger.add(
            time, row.input_length or replay.input_length, output_tokens, ids, replay.trace_block_size, scope, session
        )
        self.attributes.read(event.request)
        self.attributes.read(row.event)

    def finish(self) -> None:
        if self._other_events:
            self.assumptions.append(f"Events that are no requests are left out: {self._other_events:,}.")
        if self._without_model and self._models:
            level = "Warning: the log has several models. " if len(self._models) > 1 else ""
            self.assumptions.append(
                f"{level}Requests that name no model go to the first one named: {self._without_model:,}."
            )

    def _number_of(self, model: Name | None) -> int:
        """Dynamo names the model only of requests with session headers, so the others count as the first one's."""
        if model in (None, ""):
            self._without_model += 1
            return 0
        return self._models.setdefault(str(model), len(self._models))


def _has_replay(source: Source) -> bool:
    return source.frame is not None or any(map(_REPLAY_KEY.search, source.chunks()))
