from kvsim_traces.formats.text.base import NO_CALL
from kvsim_traces.formats.text.chat import Chat
from kvsim_traces.reading.rows import Record
from kvsim_traces.reading.user_columns import value_at
from kvsim_traces.text.fields import Fields


class DynamoPayloads(Chat):
    """The request_payload events of Dynamo's request logs, which hold whole requests. Needs --tokenizer."""

    time_unit = "ms"

    @classmethod
    def recognises(cls, sample: Record) -> bool:
        event = value_at(sample, "event") or sample
        in_dynamo = str(value_at(event, "schema")).startswith("dynamo.request.trace")
        return value_at(event, "event_type") == "request_payload" or (
            in_dynamo and not value_at(event, "request.replay")
        )

    def add_record(self, record: Record) -> None:
        row = Fields(record, "the row")
        event = row.inner("event") if row.has("event") else row
        if event.text("event_type").strip().lower() != "request_payload":
            self.reading.note(NO_CALL)
            return
        payload = event.inner("payload")
        if not payload.has("request") and not payload.flag("payload_complete", True):
            self.reading.warn("requests whose payload was too large for Dynamo to log are left out")
            return
        self.reading.note("Dynamo drops events when its sink falls behind, so some may be missing. Requests read")
        session = event.inner("agent_context").take("session_id")
        about = {"timestamp": event.take("event_time_unix_ms"), "session_id": session}
        # Unless --columns fills it, a wrapper's timestamp only counts from the sink's start.
        own = {key: value for key, value in record.items() if key != "timestamp" or self.names_column("timestamp")}
        self.add_request([payload.record | own, about, payload.inner("request").record])
