import re
from collections.abc import Iterator
from typing import Any, ClassVar

from kvsim_base.keys import squash
from kvsim_base.sources import Source
from kvsim_traces.formats.text.base import FAILED, NO_CALL
from kvsim_traces.formats.text.chat import Chat
from kvsim_traces.formats.text.spans import durations_ms
from kvsim_traces.reading.rows import Record, checked_tokens
from kvsim_traces.reading.user_columns import value_at
from kvsim_traces.text.answers import Usage, read_response, read_usage
from kvsim_traces.text.fields import Fields, parsed
from kvsim_traces.text.messages import as_parts

_MODEL_CALLS = "chat", "text_completion", "generate_content"
_NUMBERED_MESSAGE = re.compile(r"gen_ai\.prompt\.(\d{1,6})\.(.+)")


class OpenTelemetry(Chat):
    """OpenTelemetry's GenAI spans, as OTLP or as a list. Read by their text with --tokenizer, else by their counts."""

    nests_requests: ClassVar = True

    @classmethod
    def recognises(cls, sample: Record) -> bool:
        names = set(map(squash, sample))
        return bool(names & {"resourcespans", "spans"}) or (
            "attributes" in names and bool(names & {"spanid", "context"})
        )

    def prepare(self, sources: list[Source]) -> list[Source]:
        if Fields(self.sample, "the row").has("resourceSpans") and not self.names_column("timestamp"):
            self.time_unit, self.names_its_unit = "ns", True
        self._seen: set[tuple[str, ...]] = set()
        return super().prepare(sources)

    def add_record(self, record: Record) -> None:
        for span in _spans(Fields(record, "the row")):
            with self.one_of_many():
                self._add_span(Fields(span, "a span"), record)

    def _add_span(self, span: Fields, around: Record) -> None:
        listed = parsed(span.take("attributes")) or {}
        tags = Fields(_pairs(listed) if isinstance(listed, list) else listed, "attributes")
        named = self.inner_columns.of(span.record | {"attributes": tags.record}, around)
        usage = read_usage(Fields(named, "the columns")) | self._usage(tags)
        messages = named.get("messages") or tags.take("gen_ai.input.messages", "gen_ai.prompt")
        messages = messages or _numbered_messages(tags.record)
        operation = tags.text("gen_ai.operation.name").strip().lower()
        if operation not in ("", *_MODEL_CALLS) or not (messages or usage.prompt_tokens or operation):
            self.reading.note(NO_CALL)
            return
        if self._is_repeat(span):
            self.reading.note("Spans that were exported twice count once. Repeats")
            return
        status = parsed(span.take("status"))
        code = str(Fields(status, "status").take("code", "status_code") if isinstance(status, dict) else status)
        if tags.has("error.type") or code == "2" or code.upper().endswith("ERROR"):
            self.reading.note(FAILED)
            return
        if not messages and not usage.prompt_tokens:
            self.reading.warn("calls with neither text nor counts are left out")
            return
        response = read_response(
            tags.take("gen_ai.output.messages", "gen_ai.output.text", "gen_ai.completion"), self.reading
        )
        reasons = parsed(tags.take("gen_ai.response.finish_reasons"))
        response.usage = usage
        response.stop_reason = next(iter(as_parts(reasons)), response.stop_reason)
        start = span.take("startTimeUnixNano", "start_time")
        about = {
            "timestamp": start,
            "model": tags.take("gen_ai.request.model", "gen_ai.response.model"),
            "session_id": tags.take("gen_ai.conversation.id", "session.id"),
            "request_id": tags.take("gen_ai.response.id")
            or span.take("span_id")
            or value_at(span.record, "context.span_id"),
            "tenant": tags.take("user.id", "enduser.id"),
            **durations_ms(start, None, span.take("endTimeUnixNano", "end_time")),
        }
        about |= {name: value for name, value in named.items() if name not in ("messages", "system", "tools")}
        system = parsed(named.get("system") or tags.take("gen_ai.system_instructions"))
        tools = named.get("tools") or tags.take("gen_ai.tool.definitions")
        self.add_request(
            [about, {"system": system, "messages": messages, "tools": tools} if messages else {}], response
        )

    def _is_repeat(self, span: Fields) -> bool:
        """An exporter that retries sends a span again."""
        name = span.text("span_id"), span.text("trace_id"), span.text("startTimeUnixNano", "start_time")
        is_repeat = all(name) and name in self._seen
        self._seen.add(name)
        return is_repeat

    def _usage(self, tags: Fields) -> Usage:
        counts = {
            "prompt_tokens": tags.take("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
            "output_tokens": tags.take("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
            "cached_tokens": tags.take("gen_ai.usage.cache_read.input_tokens"),
        }
        usage = read_usage(Fields(counts, "usage"))
        written = read_usage(Fields({"prompt_tokens": tags.take("gen_ai.usage.cache_creation.input_tokens")}, "usage"))
        cached = (usage.cached_tokens or 0) + (written.prompt_tokens or 0)
        if usage.prompt_tokens is not None and cached > usage.prompt_tokens:
            self.reading.note("Cached tokens exceed the input in some spans, and are added to it there. Spans")
            usage.prompt_tokens = checked_tokens("the prompt", usage.prompt_tokens + cached)
        return usage


def _spans(record: Fields) -> Iterator[object]:
    for name in ("resourceSpans", "scopeSpans"):
        for inner in record.items(name):
            yield from _spans(Fields(inner, name))
    yield from record.items("spans")
    if record.has("attributes") and not record.has("spans"):
        yield record.record


def _pairs(listed: list[Any]) -> Record:
    """Reads OTLP's list of keys and values, in which each value is wrapped in its type."""
    return {pair.text("key"): _value(pair.inner("value")) for pair in (Fields(each, "an attribute") for each in listed)}


def _value(wrapped: Fields) -> object:
    if wrapped.has("arrayValue"):
        return [_value(Fields(each, "a value")) for each in wrapped.inner("arrayValue").items("values")]
    if wrapped.has("kvlistValue"):
        return _pairs(wrapped.inner("kvlistValue").items("values"))
    return next(iter(wrapped.record.values()), None)


def _numbered_messages(tags: Record) -> list[Record]:
    """Reads the older convention, which has `gen_ai.prompt.0.role` and so on."""
    messages: dict[int, Record] = {}
    for key, value in tags.items():
        if match := _NUMBERED_MESSAGE.fullmatch(key):
            messages.setdefault(int(match[1]), {})[match[2]] = value
    return [messages[index] for index in sorted(messages)]
