from typing import Any, ClassVar

from kvsim_traces.formats.text.chat import TextFormat
from kvsim_traces.formats.tokens import Envelope
from kvsim_traces.reading.rows import Row, to_row

_ROLES = {"human": "user", "observation": "tool", **dict.fromkeys(["gpt", "chatgpt", "bard", "bing"], "assistant")}


class ShareGptRow(Row):
    conversations: list[Any]


class Speech(Row):
    ALIASES: ClassVar = {"from": "role", "value": "content"}
    role: str
    content: str = ""


class ShareGpt(TextFormat[ShareGptRow]):
    """ShareGPT: each answer of a conversation is a request, with all before it as the prompt. Needs --tokenizer."""

    row_type = ShareGptRow
    marks: ClassVar = {"conversations"}
    _conversations = _unanswered = 0

    def add(self, row: ShareGptRow) -> None:
        speeches = [to_row(entry, Speech) for entry in row.conversations]
        messages = [{"role": _ROLES.get(s.role.lower(), s.role.lower()), "content": s.content} for s in speeches]
        answers = [
            index
            for index in range(1, len(messages))
            if messages[index]["role"] == "assistant" and messages[index - 1]["role"] != "assistant"
        ]
        requests = [self.tokenizer.chat(messages[:index], answer=messages[index]) for index in answers]
        self._conversations += 1
        self._unanswered += not answers or answers[-1] < len(messages) - 1
        for prompt, answer in requests:
            self.enter(Envelope(session_id=self._conversations), prompt, answer)

    def finish(self) -> None:
        super().finish()
        if self._unanswered:
            self.assumptions.append(
                f"Messages after the last answer are left out, in {self._unanswered:,} conversations."
            )
