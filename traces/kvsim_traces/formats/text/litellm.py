from kvsim_base.keys import squash
from kvsim_traces.formats.text.base import FAILED, NO_CALL
from kvsim_traces.formats.text.chat import Chat
from kvsim_traces.formats.text.spans import durations_ms
from kvsim_traces.reading.rows import Record
from kvsim_traces.text.answers import read_response, read_usage
from kvsim_traces.text.fields import Fields, parsed

_REDACTED = "redacted-by-litellm"
_GENERATING_CALLS = "completion", "responses", "messages", "passthrough"


class LiteLlm(Chat):
    """LiteLLM's standard log. It is read by its text with --tokenizer, and otherwise by its counts."""

    @classmethod
    def recognises(cls, sample: Record) -> bool:
        return {"calltype", "starttime"} <= set(map(squash, sample))

    def add_record(self, record: Record) -> None:
        row = Fields(record, "the row")
        call_type = squash(row.text("call_type")) or "completion"
        if not any(word in call_type for word in _GENERATING_CALLS):
            self.reading.note(NO_CALL)
            return
        if row.text("status").strip().lower() == "failure":
            self.reading.note(FAILED)
            return
        if row.flag("cache_hit", False):
            self.reading.note("Calls that LiteLLM answered from its own cache reached no server, and are left out")
            return
        written, answer = row.take("messages"), row.take("response")
        if _REDACTED in str(written)[:200]:  # a constant, which would look like full sharing
            self.reading.warn("LiteLLM redacted the messages of some calls, so only their counts are read")
            written = None
        response = read_response(answer, self.reading)
        response.usage = read_usage(row) | response.usage
        if written is None or (response.answers and _REDACTED in str(response.answers[0])):
            response.answers = []
        messages = parsed(written)
        key = "input" if "responses" in call_type else "prompt" if "textcompletion" in call_type else "messages"
        if key == "messages" and isinstance(messages, str):
            key = "messages" if messages.lstrip().startswith("[") else "input"
        body = row.inner("model_parameters").record | {key: messages} if messages else {}
        owner = row.inner("metadata").take("user_api_key_team_id", "user_api_key_user_id")
        times = durations_ms(row.take("startTime"), row.take("completionStartTime"), row.take("endTime"))
        self.add_request([record, {"tenant": owner, **times}, body], response)
