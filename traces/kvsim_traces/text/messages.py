"""Reads messages and tools. Gateways mix the APIs' spellings within one log, so each is understood anywhere."""

import json
from typing import Any

from kvsim_base.errors import brief
from kvsim_traces.reading.rows import BadRow, Record
from kvsim_traces.text.conversation import Message, Reading
from kvsim_traces.text.fields import Fields, keys, parsed

BILLING_LINE = "x-anthropic-billing-header"
_ROLES = {
    "human": "user",
    **dict.fromkeys(["gpt", "chatgpt", "bard", "bing", "ai", "model"], "assistant"),
    **dict.fromkeys(["observation", "function_response", "tool_response"], "tool"),
}
_MEDIA = {
    **dict.fromkeys(["image", "image_url", "input_image", "image_embeds", "blob", "uri"], "image"),
    **dict.fromkeys(["audio", "audio_url", "input_audio", "audio_embeds"], "audio"),
    **dict.fromkeys(["video", "video_url", "video_embeds"], "video"),
    **dict.fromkeys(["file", "input_file", "document"], "file"),
}
_TEXT_KEYS = "text", "content", "value", "refusal"
_HARMLESS_IN_PART = keys(
    "cache_control annotations citations logprobs signature is_error detail index caller id status"
)
_HARMLESS_IN_MESSAGE = _HARMLESS_IN_PART | keys("type finish_reason phase weight markdown timestamp thinking_blocks")


def read_messages(entry: object, place: str, reading: Reading) -> list[Message]:
    """Returns a message, after one for each tool result among its parts."""
    match entry:
        case {"role": "user" | "assistant" as speaker, "content": str(text), **rest} if not rest:  # most are this plain
            return [Message(f"{place} ({speaker})", speaker, [text])]
    fields = Fields(entry, place)
    role = fields.text("role", "from").strip().lower()
    if not role:
        raise BadRow(f"{place} has no role")
    role = _ROLES.get(role, role)
    message, results = Message(f"{place} ({role[:20]})", role, []), list[Message]()
    for part in as_parts(fields.take("content", "parts", "value", "text", "refusal")):
        _add_part(part, message, results, reading)
    fields.take("text")  # some exports of ShareGPT repeat the value here
    message.reasoning += fields.text("reasoning", "reasoning_content", "thinking") if not message.reasoning else ""
    fields.take("reasoning_content")
    calls = fields.items("tool_calls") or ([fields.take("function_call")] if fields.has("function_call") else [])
    message.calls += [tool_call(Fields(call, f"a tool call in {place}"), reading) for call in calls]
    message.names = {key: fields.text(key) for key in ("name", "tool_call_id") if fields.has(key)}
    if role == "system":
        message.texts = without_billing_line(message.texts, reading)
    if not (message.texts or message.calls or results) and (others := fields.untaken(_HARMLESS_IN_MESSAGE)):
        raise BadRow(f"{place} has no content, and its text may be under {brief(others)}")
    reading.name_untaken(fields, _HARMLESS_IN_MESSAGE, "a message")
    return results if results and not (message.texts or message.calls) else [*results, message]


def read_texts(content: object, reading: Reading) -> list[str]:
    """Returns the texts of what is a string or a list of parts, and holds no calls."""
    message, results = Message("", "", []), list[Message]()
    for part in as_parts(content):
        _add_part(part, message, results, reading)
    if results or message.calls:
        reading.warn("tool calls and results are left out where only text can stand")
    return [message.reasoning, *message.texts] if message.reasoning else message.texts


def as_parts(content: object) -> list[Any]:
    return content if isinstance(content, list) else [] if content is None else [content]


def without_billing_line(texts: list[str], reading: Reading) -> list[str]:
    if not any(text.startswith(BILLING_LINE) for text in texts):
        return texts
    reading.note("Claude Code's billing line is stripped as vLLM strips it; a server that keeps it hits less. Requests")
    stripped = (text.partition("\n")[2] if text.startswith(BILLING_LINE) else text for text in texts)
    return [text for text in stripped if text]


def tool_call(call: Fields, reading: Reading) -> Record:
    """Returns a call as templates expect it. Like vLLM, it takes arguments that are no JSON object for none."""
    function = call.inner("function") if call.has("function") else call
    written = function.take("arguments", "input", "args", "parameters")
    arguments = parsed(written)
    if not isinstance(arguments, dict):
        if written:
            reading.warn("arguments that are no JSON object count as {}, as in vLLM. Tool calls")
        arguments = {}
    named = {"name": function.text("name"), "arguments": arguments}
    return {"id": call.text("call_id", "id"), "type": "function", "function": named}


def read_tools(entries: list[Any], reading: Reading) -> list[Record]:
    """Returns the tools with the keys that vLLM keeps, in its order."""
    tools: list[Record] = []
    for entry in entries:
        tool = Fields(entry, "a tool")
        function = tool.inner("function") if tool.has("function") else tool
        kind = tool.text("type") or "function"
        if kind != "function" and not (function.has("name") and kind != "namespace"):
            reading.warn("tools of these types are left out, as only their provider has their text", brief(kind, 40))
            continue
        definition = {
            "name": function.text("name"),
            "description": function.take("description"),
            "parameters": parsed(function.take("parameters", "input_schema")),
        }
        switches = {key: function.take(key) for key in ("strict", "defer_loading") if function.has(key)}
        tools.append({"type": "function", "function": definition | switches})
        reading.name_untaken(function, _HARMLESS_IN_PART, "a tool")
    return tools


def _add_part(entry: object, message: Message, results: list[Message], reading: Reading) -> None:
    if not isinstance(entry, dict):
        message.texts.append(entry if isinstance(entry, str) else json.dumps(entry, ensure_ascii=False))
        return
    part = Fields(entry, f"a part of {message.place or 'a text'}")
    kind = part.text("type").strip().lower() or next((key for key in _MEDIA if key in entry), "")
    if kind == "document" and isinstance(entry.get("source"), dict) and entry["source"].get("type") == "text":
        message.texts += filter(None, [part.text("title"), part.text("context"), part.inner("source").text("data")])
        return
    if kind in _MEDIA:
        if source := {key: entry[key] for key in part.untaken(_HARMLESS_IN_PART)}:
            message.texts.append(reading.media(_MEDIA[kind], source))
        else:
            reading.warn("parts that are not text, and whose content was not logged, count as no tokens")
        return
    if kind in ("tool_use", "server_tool_use", "mcp_tool_use", "tool_call"):
        message.calls.append(tool_call(part, reading))
    elif kind in ("tool_result", "mcp_tool_result", "tool_call_response"):
        names = {"tool_call_id": part.text("tool_use_id", "id")}
        results.append(tool_result(message.place, part.take("content", "response", "result"), names, reading))
        part.take("name")
    elif kind in ("thinking", "reasoning"):
        message.reasoning += part.text("thinking", *_TEXT_KEYS)
    elif kind == "redacted_thinking":
        reading.warn("encrypted reasoning is left out, as its text cannot be known. Items")
        return
    elif isinstance(text := part.take(*_TEXT_KEYS), str | int | float):
        message.texts += [str(text)] if text != "" else []
    elif kind in ("", "text", "input_text", "output_text") and (text is not None or part.untaken(_HARMLESS_IN_PART)):
        raise BadRow(f"{part.name} has no text under any of its keys, {brief(list(entry))}")
    else:
        message.texts.append(json.dumps(entry, ensure_ascii=False))
        reading.warn("parts of these types are not understood, and are read as their JSON", brief(kind, 40))
        return
    reading.name_untaken(part, _HARMLESS_IN_PART, "a part of a message")


def tool_result(place: str, content: object, names: Record, reading: Reading) -> Message:
    """Returns a tool's message. A result that is data, and no list of parts, is written as JSON."""
    are_parts = all(isinstance(part, dict) and "type" in part for part in as_parts(content))
    if not isinstance(content, str) and not are_parts:
        content = json.dumps(content, ensure_ascii=False)
    return Message(place, "tool", ["\n".join(read_texts(content, reading))], names=names)
