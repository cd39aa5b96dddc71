from typing import Any, ClassVar

from kvsim_base.keys import squash
from kvsim_traces.reading.format import Format
from kvsim_traces.reading.rows import BadRow, BlockSize, Name, PromptTokens, Record, Row, Time, Tokens, to_row


class Event(Row):
    event: Record | None = None  # a wrapper, in some logs
    event_type: str = "request_end"
    request: Record | None = None
    agent_context: Record | None = None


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
    _other_events = 0

    @classmethod
    def recognises(cls, sample: Record) -> bool:
        inner = {squash(key): value for key, value in sample.items()}
        if isinstance(inner.get("event"), dict):
            return cls.recognises(inner["event"])
        request = inner.get("request")
        in_request = isinstance(request, dict) and "replay" in map(squash, request)
        return in_request or str(inner.get("schema")).startswith("dynamo.request.trace")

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
        lengths = replay.input_length, request.output_tokens
        session = (event.agent_context or {}).get("session_id")
        self.ledger.add(request.request_received_ms, *lengths, ids, replay.trace_block_size, request.model, session)
        self.attributes.read(event.request)
        self.attributes.read(row.event)

    def finish(self) -> None:
        if self._other_events:
            self.assumptions.append(f"Events that are no requests are left out: {self._other_events:,}.")
