"""OpenAI's Responses API: items in place of messages, and a history that lies in earlier rows."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from kvsim_base.errors import brief
from kvsim_traces.text.conversation import Message, Reading
from kvsim_traces.text.fields import Fields
from kvsim_traces.text.messages import read_messages, read_texts, tool_call, tool_result


@dataclass(frozen=True, slots=True)
class History:
    """The messages that a conversation has so far. It holds only the newest, as chains are long and may branch."""

    before: "History | None"
    newest: list[Message]

    def extended(self, messages: list[Message]) -> "History":
        return History(self, [dataclasses.replace(each, place=f"the history ({each.role[:20]})") for each in messages])

    def messages(self) -> list[Message]:
        turns: list[list[Message]] = []
        link: History | None = self
        while link is not None:
            turns.append(link.newest)
            link = link.before
        return [message for turn in reversed(turns) for message in turn]


NO_HISTORY = History(None, [])


def read_items(items: list[Any], name: str, reading: Reading) -> list[Message]:
    """Returns the messages of an `input` or an `output`. The model's items in a row make one message, as in vLLM."""
    messages: list[Message] = []
    for index, item in enumerate(items):
        for message in _read_item(item, f"{name}[{index}]", reading):
            last = messages[-1] if messages else None
            if last and last.role == message.role == "assistant" and not _overlap(last, message):
                last.texts, last.reasoning = last.texts or message.texts, last.reasoning or message.reasoning
                last.calls += message.calls
            else:
                messages.append(message)
    return messages


def _overlap(one: Message, other: Message) -> bool:
    return bool((one.texts and other.texts) or (one.reasoning and other.reasoning))


def _read_item(entry: object, place: str, reading: Reading) -> list[Message]:
    item = Fields(entry, place)
    kind = item.text("type").strip().lower()
    if item.has("role") or kind in ("", "message"):
        return read_messages(entry, place, reading)
    if kind == "custom_tool_call":
        item = Fields(item.record | {"arguments": {"input": item.text("input")}}, place)
    if kind in ("function_call", "custom_tool_call"):
        return [Message(f"{place} ({kind})", "assistant", [], [tool_call(item, reading)])]
    if kind in ("function_call_output", "custom_tool_call_output"):
        return [tool_result(f"{place} ({kind})", item.take("output"), {"tool_call_id": item.text("call_id")}, reading)]
    if kind == "reasoning":
        if item.has("encrypted_content"):
            reading.warn("encrypted reasoning is left out, as its text cannot be known. Items")
        texts = read_texts(item.take("content") or item.take("summary"), reading)
        return [Message(f"{place} ({kind})", "assistant", [], reasoning="\n".join(texts))] if texts else []
    reading.warn("items of these types are left out, as only their provider has their text", brief(kind, 40))
    return []
