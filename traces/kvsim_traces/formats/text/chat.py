from typing import Any, ClassVar

from kvsim_base.keys import squash
from kvsim_base.sources import Source
from kvsim_traces.formats.tokens import Envelope, TokenFormat
from kvsim_traces.reading.rows import BadRow, R, Record, Row, Time, Tokens, fields_in, to_row
from kvsim_traces.reading.tokenizer import Tokenizer


class Response(Row):
    body: Record | None = None  # a wrapper, in batch output
    choices: list[Record] | None = None
    usage: Record | None = None


class Usage(Row):
    ALIASES: ClassVar = {"output_tokens": "completion_tokens"}
    completion_tokens: Tokens | None = None


class ChatRow(Envelope):
    ALIASES: ClassVar = {
        **dict.fromkeys(["request", "request_body"], "body"),
        **dict.fromkeys(["text_input", "input"], "prompt"),
        **dict.fromkeys(["output", "response_body"], "response"),
        **dict.fromkeys(["output_tokens", "completion_tokens"], "output_length"),
        "conversation_id": "session_id",
        "delay": "delay_ms",
    }
    body: Record | None = None  # a wrapper around the same fields
    messages: list[Any] | None = None
    prompt: str | list[Any] | None = None
    tools: list[Any] | None = None
    created: Time | None = None
    response: str | Record | None = None
    usage: Record | None = None
    output_length: Tokens | None = None


class TextFormat(TokenFormat[R]):
    def prepare(self, sources: list[Source]) -> list[Source]:
        if self.options.tokenizer is None:
            raise sources[0].error(
                "holds text, which must be tokenized; pass --tokenizer with a model's name or folder"
            )
        self.tokenizer = Tokenizer(self.options.tokenizer)
        return sources

    def finish(self) -> None:
        if self.tokenizer.other_parts:
            self.assumptions.append(f"Parts that are not text count as no tokens: {self.tokenizer.other_parts:,}.")


class Chat(TextFormat[ChatRow]):
    """OpenAI batch files, and logs of chat or completion requests. Needs --tokenizer."""

    row_type = ChatRow

    @classmethod
    def recognises(cls, sample: Record) -> bool:
        if {"inputlength", "prompttokens"} & set(map(squash, sample)):
            return False  # lengths that a server counted beat any that are counted here
        bodies = [sample, *(value for value in sample.values() if isinstance(value, dict))]
        return any({"messages", "prompt"} & fields_in(body, ChatRow) for body in bodies)

    def prepare(self, sources: list[Source]) -> list[Source]:
        if "textinput" in map(squash, self.sample) or {"timestamp", "outputlength"} <= set(map(squash, self.sample)):
            self.time_unit = "ms"  # AIPerf's rows are Mooncake's, with text in place of a length
        return super().prepare(sources)

    def add(self, row: ChatRow) -> None:
        if row.body is not None:
            body = to_row(row.body, ChatRow)
            for field in ChatRow.__struct_fields__:
                if getattr(row, field) is None:
                    setattr(row, field, getattr(body, field))
        row.timestamp = row.created if row.timestamp is None else row.timestamp
        answer, counted = _answer_of(row)
        messages = row.prompt if isinstance(row.prompt, list) else row.messages
        if messages:
            reply = {"role": "assistant", "content": answer} if isinstance(answer, str) else answer
            prompt, *answers = self.tokenizer.chat(messages, row.tools, reply)
        elif isinstance(row.prompt, str):
            prompt = self.tokenizer.text(row.prompt, True)
            answers = [self.tokenizer.text(answer, False)] if isinstance(answer, str) else []
        else:
            raise BadRow("it has neither messages nor a prompt")
        # A server's count includes what the text leaves out, such as thinking, so it sets the length.
        self.enter(row, prompt, answers[0] if answers and counted in (None, len(answers[0])) else counted)
        self.attributes.read(row.body)


def _answer_of(row: ChatRow) -> tuple[object, int | None]:
    """Returns the answer as text or a message, and its tokens as the server counted them. It ignores token limits."""
    answer: object = row.response
    usage = row.usage
    if isinstance(row.response, dict):
        response = to_row(row.response, Response)
        response = to_row(response.body, Response) if response.body else response
        first = (response.choices or [{}])[0]
        answer, usage = first.get("message", first.get("text")), usage or response.usage
    return answer, to_row(usage or {}, Usage).completion_tokens if row.output_length is None else row.output_length
