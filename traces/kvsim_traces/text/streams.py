"""Joins the server-sent events of a streamed answer into the body that an answer in one piece would have."""

from collections import defaultdict

from kvsim_traces.reading.rows import Record
from kvsim_traces.text.fields import Fields, parsed


def joined_stream(stream: str) -> Record:
    """Passes over events that are cut short, as the last one is when a client hangs up."""
    data = (parsed(line[5:]) for line in stream.split("\n") if line.startswith("data:"))
    events = [Fields(event, "an event of the stream") for event in data if isinstance(event, dict)]
    if events and events[-1].has("response", "error"):  # the Responses API ends with the whole body
        return events[-1].inner("response").record or events[-1].record
    return _openai(events) if any(event.has("choices") for event in events) else _anthropic(events)


def _anthropic(events: list[Fields]) -> Record:
    body: Record = {}
    usage: Record = {}
    blocks: dict[str, Record] = {}
    additions: dict[tuple[str, str], list[str]] = defaultdict(list)
    for event in events:
        start, delta, index = event.inner("message"), event.inner("delta"), event.text("index")
        body |= start.record | ({"stop_reason": delta.take("stop_reason")} if delta.has("stop_reason") else {})
        counts = start.inner("usage").record | event.inner("usage").record
        usage |= {key: count for key, count in counts.items() if count or key not in usage}
        if event.has("content_block"):
            blocks[index] = event.inner("content_block").record
        for key, name in (("text", "text"), ("thinking", "thinking"), ("input", "partial_json")):
            if delta.has(name):
                additions[index, key].append(delta.text(name))
    for (index, key), texts in additions.items():
        blocks.setdefault(index, {"type": key})[key] = "".join(texts)
    return body | {"content": list(blocks.values()) or None, "usage": usage}


def _openai(events: list[Fields]) -> Record:
    body: Record = {}
    content, reasoning, finish_reason = list[str](), list[str](), None
    calls: dict[str, tuple[str, str, list[str]]] = {}
    for event in events:
        body |= {key: event.take(key) for key in ("id", "created", "usage") if event.has(key)}
        for choice in (Fields(each, "a choice") for each in event.items("choices")):
            if choice.text("index") not in ("", "0"):
                continue
            delta, finish_reason = choice.inner("delta"), choice.take("finish_reason") or finish_reason
            content.append(delta.text("content") or choice.text("text"))
            reasoning.append(delta.text("reasoning", "reasoning_content"))
            for call in (Fields(each, "a tool call") for each in delta.items("tool_calls")):
                function = call.inner("function")
                _, _, arguments = calls.setdefault(call.text("index"), (call.text("id"), function.text("name"), []))
                arguments.append(function.text("arguments"))
    whole_calls = [{"id": id, "name": name, "arguments": "".join(parts)} for id, name, parts in calls.values()]
    message = {"content": "".join(content), "reasoning": "".join(reasoning), "tool_calls": whole_calls}
    return body | {"choices": [{"message": message, "finish_reason": finish_reason}]}
