"""Renders a conversation with a model's chat template, as vLLM does, and says what the template leaves out."""

import dataclasses
import datetime
import functools
import inspect
import json
import re
from typing import Any

from kvsim_base.errors import brief
from kvsim_traces.reading.rows import BadRow, Record
from kvsim_traces.text import rewrites
from kvsim_traces.text.conversation import Conversation, Message, Remarks

LEFT_OUT = "the chat template leaves these out, so they count as no tokens"
_TODAY = datetime.datetime(2025, 1, 1)  # some templates print the date, and a reading must repeat
_CLOCK_CALL = re.compile(r"""strftime_now\(\s*(["'])([^"'\\]*)\1\s*\)""")
_PROBE = "Zq7probe"
_QUESTION = Message("", "user", ["?"])


class ChatTemplate:
    def __init__(self, tokenizer: Any, source: str, remarks: Remarks) -> None:
        self._tokenizer, self._remarks = tokenizer, remarks
        self.source, clock_calls = _CLOCK_CALL.subn(lambda call: json.dumps(_TODAY.strftime(call[2])), source)
        if clock_calls:
            remarks.note("The chat template prints the date, which is held on one day", f"{_TODAY:%Y-%m-%d}")
        arguments = set(inspect.signature(tokenizer.apply_chat_template).parameters) - {"documents"}
        self._variables = set(re.findall(r"\w+", source)) - arguments - {"messages", "self", "conversations"}
        self._knows_developer = "'developer'" in source or '"developer"' in source
        self._takes_text = self._takes_parts = True
        self._takes_parts = self._shows([Message("", "user", [_PROBE, "?"])], unless="'type'")
        self._takes_text = not self._takes_parts or self._shows([Message("", "user", [_PROBE])])

    def prompt(self, conversation: Conversation) -> tuple[str, list[Message]]:
        """Returns the prompt, and its messages as the template got them."""
        self._name_what_is_left_out(conversation)
        messages = conversation.messages
        if not self._knows_developer and any(message.role == "developer" for message in messages):
            messages = rewrites.with_one_system_message(messages)
        if any(len(message.calls) > 1 for message in messages) and self._shown["one call at a time"]:
            self._remarks.note("The chat template takes one tool call a message, so each gets its own. Requests")
            messages = rewrites.with_calls_apart(messages)
        try:
            return self._rendered(dataclasses.replace(conversation, messages=messages)), messages
        except BadRow:
            mended = rewrites.made_plain(dataclasses.replace(conversation, messages=messages))
            text = self._rendered(mended)
            self._remarks.warn(
                "the chat template refuses some requests as they are. Their system messages are merged, the text "
                "beside a tool call joins its reasoning, and their tools get empty descriptions. Requests"
            )
            return text, mended.messages

    def answer(self, message: Message, template_inputs: Record) -> str:
        """Returns what the model generates to say this."""
        if len(message.texts) == 1 and not (message.calls or message.reasoning or template_inputs):
            before, found, after = self._plain_answer
            if found and (text := message.texts[0]) == text.strip() and "<" not in text:  # no template alters these
                return before + text + after
        return self._rendered_answer(message, template_inputs)

    @functools.cached_property
    def _plain_answer(self) -> tuple[str, str, str]:
        text = f'{_PROBE} "a"\n\nb'
        return self._rendered_answer(Message("", "assistant", [text]), {}).partition(text)

    def _rendered_answer(self, message: Message, template_inputs: Record) -> str:
        """A short question stands in for the prompt, to save time."""
        try:
            opening = (
                self._rendered(Conversation([_QUESTION], [], template_inputs)) if template_inputs else self._opening
            )
            whole = self._rendered(Conversation([_QUESTION, message], [], template_inputs, opens_answer=False))
        except BadRow:
            opening, whole = "?", ""
        if whole.startswith(opening):
            return whole.removeprefix(opening).rstrip("\n")
        # The templates of some thinking models write a past answer otherwise than they open a new one.
        calls = (json.dumps(call["function"], ensure_ascii=False) for call in message.calls)
        return "\n".join(filter(None, [message.reasoning, *message.texts, *calls]))

    @functools.cached_property
    def _opening(self) -> str:
        return self._rendered(Conversation([_QUESTION]))

    @functools.cached_property
    def _shown(self) -> dict[str, bool]:
        """Finds by trial what the template shows."""
        schema = {"type": "object", "properties": {}}
        tool = {"type": "function", "function": {"name": _PROBE, "description": "?", "parameters": schema}}
        probe, other = (
            {"id": "123456789", "type": "function", "function": {"name": name, "arguments": {}}}
            for name in (_PROBE, "f")
        )
        one_call = self._shows([_QUESTION, Message("", "assistant", [], [probe])])
        two_calls = self._shows([_QUESTION, Message("", "assistant", [], [other, probe])])
        return {
            "tools": self._shows([_QUESTION], [tool]),
            "tool calls": one_call,
            "one call at a time": one_call and not two_calls,
            "reasoning": self._shows([_QUESTION, Message("", "assistant", [], [other], _PROBE)]),
            "the names of speakers": self._shows([Message("", "user", ["?"], names={"name": _PROBE})]),
        }

    def _shows(self, messages: list[Message], tools: list[Record] | None = None, unless: str | None = None) -> bool:
        try:
            text = self._rendered(Conversation(messages, tools or []))
        except BadRow:
            return False
        return _PROBE in text and not (unless and unless in text)

    def _name_what_is_left_out(self, conversation: Conversation) -> None:
        messages = conversation.messages
        used = {
            "tools": bool(conversation.tools),
            "tool calls": any(message.calls for message in messages),
            "reasoning": any(message.reasoning for message in messages),
            "the names of speakers": any("name" in each.names and each.role != "tool" for each in messages),
        }
        unread = [brief(key, 40) for key in conversation.template_inputs if key not in self._variables]
        for name in [*(name for name in used if used[name] and not self._shown[name]), *unread]:
            self._remarks.warn(LEFT_OUT, name)

    def _rendered(self, conversation: Conversation) -> str:
        inputs = {key: value for key, value in conversation.template_inputs.items() if key in self._variables}
        try:
            text: str = self._tokenizer.apply_chat_template(
                list(map(self._as_record, conversation.messages)),
                tools=conversation.tools or None,
                chat_template=self.source,
                add_generation_prompt=conversation.opens_answer,
                continue_final_message=conversation.continues_last_message,
                tokenize=False,
                **inputs,
            )
        except Exception as error:  # a template is a program, and may raise anything
            raise BadRow(f"the chat template refuses it: {brief(str(error), 120)}") from None
        return text

    def _as_record(self, message: Message) -> Record:
        as_parts = self._takes_parts and message.role != "tool" and (len(message.texts) > 1 or not self._takes_text)
        content = [{"type": "text", "text": text} for text in message.texts] if as_parts else "\n".join(message.texts)
        record: Record = {"role": message.role, "content": content, **message.names}
        if message.calls:
            record["tool_calls"] = message.calls
        if message.reasoning:
            record["reasoning"] = record["reasoning_content"] = message.reasoning
        return record
