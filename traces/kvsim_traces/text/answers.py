"""Reads what a log holds of a response, in any API: the answer, the server's counts and why it stopped."""

import re
from dataclasses import dataclass, field
from typing import ClassVar

from kvsim_traces.reading.rows import Row, Tokens, checked_tokens, fields_by_key, to_row
from kvsim_traces.text.conversation import Message, Reading
from kvsim_traces.text.fields import Fields, parsed
from kvsim_traces.text.messages import read_messages
from kvsim_traces.text.responses import read_items
from kvsim_traces.text.streams import joined_stream


@dataclass(slots=True)
class Usage:
    """The server's own counts. The prompt includes its cached tokens."""

    prompt_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None

    def __or__(self, other: "Usage") -> "Usage":
        """Takes each count that this one lacks from the other."""
        return Usage(
            other.prompt_tokens if self.prompt_tokens is None else self.prompt_tokens,
            other.output_tokens if self.output_tokens is None else self.output_tokens,
            other.cached_tokens if self.cached_tokens is None else self.cached_tokens,
        )


@dataclass(slots=True)
class Response:
    answers: list[Message | list[int]] = field(default_factory=list)
    """One for each prompt of the request, as far as they were logged."""
    usage: Usage = field(default_factory=Usage)
    id: str = ""
    stop_reason: object = None
    created: object = None
    failed: bool = False


class Counts(Row):
    FALLBACKS: ClassVar = {
        "prompt_tokens": ["input_length"],
        "output_length": ["completion_tokens", "output_tokens"],
        "cached_tokens": ["cached_input_tokens"],
    }
    prompt_tokens: Tokens | None = None
    input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None
    cache_read_input_tokens: Tokens | None = None
    cached_tokens: Tokens | None = None
    output_length: Tokens | None = None


def read_usage(fields: Fields) -> Usage:
    if not fields.has(*fields_by_key(Counts)):
        return Usage()
    counts = to_row(fields.record, Counts)
    prompt_tokens, cached_tokens = counts.prompt_tokens, counts.cache_read_input_tokens
    if prompt_tokens is None and counts.input_tokens is not None:  # Anthropic counts cached tokens apart
        total = counts.input_tokens + (counts.cache_creation_input_tokens or 0) + (cached_tokens or 0)
        prompt_tokens = checked_tokens("the prompt", total)
    if details := fields.take("prompt_tokens_details", "input_tokens_details"):
        counts.cached_tokens = to_row(parsed(details), Counts).cached_tokens
    return Usage(prompt_tokens, counts.output_length, counts.cached_tokens if cached_tokens is None else cached_tokens)


def read_response(written: object, reading: Reading, answers_each: int = 1) -> Response:
    """Reads a response's body, a stream of events, a message or a bare text, perhaps inside an HTTP response."""
    value = parsed(written)
    if isinstance(value, str) and value.lstrip().startswith(("event:", "data:")):
        value = joined_stream(value)
    if isinstance(value, dict) and (fields := Fields(value, "the response")).has(*_RESPONSE_KEYS):
        return _read_object(fields, reading, answers_each)
    if isinstance(value, list) and all(isinstance(item, dict) and {"role", "type"} & set(item) for item in value):
        stop_reason = value[-1].get("finish_reason") if value else None
        return Response([*read_items(value, "output", reading)[-1:]], stop_reason=stop_reason)
    return Response([Message("the answer", "assistant", [written])] if isinstance(written, str) and written else [])


_HTTP_ERROR = re.compile(r"[45]\d\d(\.0)?")
_WRAPPER_KEYS = "body", "body_raw", "message"
_RESPONSE_KEYS = *_WRAPPER_KEYS, "choices", "output", "role", "content", "usage", "error", "status_code", "id"


def has_failed(fields: Fields) -> bool:
    status = str(fields.take("status_code", "status")).strip().lower()
    return bool(fields.take("error")) or status in ("failed", "failure", "error") or bool(_HTTP_ERROR.fullmatch(status))


def _read_object(fields: Fields, reading: Reading, answers_each: int) -> Response:
    if has_failed(fields):
        return Response(failed=True)
    if fields.has(*_WRAPPER_KEYS) and not fields.has("usage", "choices"):
        return read_response(fields.take(*_WRAPPER_KEYS), reading, answers_each)
    response = Response([], read_usage(fields.inner("usage")), fields.text("id"), fields.take("stop_reason"))
    response.created = fields.take("created", "created_at")
    if choices := [Fields(choice, "a choice") for choice in fields.items("choices")[::answers_each]]:
        response.stop_reason = choices[0].take("finish_reason")
        written = [choice.inner("message").record or {"content": choice.text("text")} for choice in choices]
        messages = [read_messages({"role": "assistant"} | each, "the answer", reading)[-1] for each in written]
        response.answers += [each for each in messages if any(each.texts) or each.calls or each.reasoning]
        response.answers = response.answers if len(response.answers) == len(choices) else []
    elif fields.has("output"):
        output = fields.take("output")
        items = output if isinstance(output, list) else [{"role": "assistant", "content": output}]
        response.answers += _as_one(read_items(items, "output", reading))
        response.stop_reason = fields.inner("incomplete_details").take("reason")
    elif fields.has("content", "parts", "tool_calls"):
        said = {key: fields.take(key) for key in ("content", "parts", "tool_calls", "reasoning", "reasoning_content")}
        response.answers += read_messages({"role": "assistant"} | said, "the answer", reading)[-1:]
    return response


def _as_one(messages: list[Message]) -> list[Message]:
    for later in messages[1:]:
        messages[0].texts += later.texts
        messages[0].calls += later.calls
        messages[0].reasoning += later.reasoning
    return messages[:1]
