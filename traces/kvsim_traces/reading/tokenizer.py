"""Turns text and chats into the tokens that a server would see, through a Hugging Face tokenizer."""

import contextlib
import datetime
import json
from collections.abc import Iterator
from typing import Any

from kvsim_base.errors import InputError, brief, require
from kvsim_traces.reading.rows import BadRow, Record, Row, to_row


class Message(Row):
    role: str
    content: str | list[Any] | None = None
    tool_calls: list[Record] | None = None
    tool_call_id: str | None = None
    name: str | None = None


class Tokenizer:
    def __init__(self, name: str) -> None:
        require("transformers", "text", "--tokenizer")
        from transformers import AutoTokenizer

        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(name)
        except Exception as error:  # the library raises many kinds
            cause = str(error).strip().partition("\n")[0][:200]
            raise InputError(f"--tokenizer {name}: cannot be loaded ({cause}); give a model's name or folder") from None
        self._name = name
        self.other_parts = 0
        """Counts the parts that are not text, such as images, which get no tokens."""

    def text(self, text: str, opening: bool) -> list[int]:
        """Returns a text's tokens. If it opens a sequence, it also gets the model's special tokens."""
        with _as_bad_row("the tokenizer"):
            return list(self._tokenizer(text, add_special_tokens=opening, verbose=False)["input_ids"])

    def chat(self, messages: list[Any], tools: list[Any] | None = None, answer: object = None) -> list[list[int]]:
        """Returns the prompt's tokens, and those of the answering message if there is one."""
        history = [self._plain(message) for message in messages]
        prompt = self._rendered(history, tools, True)
        if answer is None:
            return [self.text(prompt, False)]
        reply = self._plain(answer)
        whole = self._rendered([*history, reply], tools, False)
        # A template may rewrite the past, as those of thinking models do; then the answer is its text alone.
        generated = whole.removeprefix(prompt).rstrip("\n") if whole.startswith(prompt) else reply["content"]
        return [self.text(prompt, False), self.text(generated, False)]

    def _rendered(self, messages: list[Record], tools: list[Any] | None, to_answer: bool) -> str:
        if not self._tokenizer.chat_template:
            raise InputError(f"--tokenizer {self._name}: has no chat template; use that of an instruction model")
        today = datetime.date(2025, 1, 1).strftime  # some templates print the date, and a reading must repeat
        with _as_bad_row("the chat template"):
            options = {"add_generation_prompt": to_answer, "tokenize": False, "strftime_now": today}
            return str(self._tokenizer.apply_chat_template(messages, tools=tools or None, **options))

    def _plain(self, record: object) -> Record:
        """Returns a message as templates expect it, with one text as its content and parsed call arguments."""
        message = to_row(record, Message)
        parts = message.content if isinstance(message.content, list) else [message.content or ""]
        texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
        self.other_parts += texts.count(None)
        plain = {key: getattr(message, key) for key in Message.__struct_fields__ if getattr(message, key) is not None}
        for call in message.tool_calls or []:
            with contextlib.suppress(KeyError, TypeError, ValueError, RecursionError):
                call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        return plain | {"content": "\n".join(str(text) for text in texts if text is not None)}


@contextlib.contextmanager
def _as_bad_row(who: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a template is a program, and may raise anything
        raise BadRow(f"{who} refuses it: {brief(str(error), 120)}") from None
