"""What all formats of text share: each finds its calls, and this enters them in the ledger in batches."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

from kvsim_base.errors import InputError
from kvsim_base.sources import Source
from kvsim_traces.formats.tokens import Envelope
from kvsim_traces.reading.format import HAS_IDS
from kvsim_traces.reading.ledger import EXACT, MISSING
from kvsim_traces.reading.options import ReadOptions
from kvsim_traces.reading.record_format import RecordFormat
from kvsim_traces.reading.rows import BadRow, Record, checked_tokens, scope_of
from kvsim_traces.reading.times import delay_ns
from kvsim_traces.text.answers import Usage
from kvsim_traces.text.conversation import Message, PlainText, Prompt, Reading
from kvsim_traces.text.fields import Fields
from kvsim_traces.text.renderer import Rendered, Renderer

NO_CALL = "Records that are no calls to a model are left out"
FAILED = "Calls that failed are left out"
_BATCH_CHARS = 1 << 21
_BATCH_ROWS = 2048
_LENGTH_TOLERANCE, _LENGTH_SLACK_TOKENS = 0.1, 16


class LogRow(Envelope, kw_only=True):
    """The fields that --columns may name in a log of text."""

    ALIASES: ClassVar = {
        **dict.fromkeys(["request", "request_body"], "body"),
        **dict.fromkeys(["output", "response_body"], "response"),
        **dict.fromkeys(["output_tokens", "completion_tokens"], "output_length"),
        "text_input": "prompt",
    }
    body: Any = None
    messages: Any = None
    input: Any = None
    prompt: Any = None
    conversations: Any = None
    system: Any = None
    tools: Any = None
    response: Any = None
    usage: Any = None
    prompt_tokens: Any = None
    output_length: Any = None


@dataclass(slots=True)
class Call:
    """One request to a model, as far as a log tells of it."""

    envelope: Envelope
    prompt: Prompt | None
    answer: Message | list[int] | None = None
    usage: Usage = field(default_factory=Usage)
    records: list[Record] = field(default_factory=list)
    """Those that may hold its attributes. The first to have one counts."""


@dataclass(slots=True)
class _Waiting:
    row: int
    scope: object
    prompt: Rendered
    answer: Rendered
    usage: Usage


class TextFormat(RecordFormat):
    row_type = LogRow
    id_tokens = 1
    may_lack_ids = True
    is_slow: ClassVar = True

    @classmethod
    def is_preferred(cls, options: ReadOptions) -> bool:
        return options.tokenizer is not None

    def prepare(self, sources: list[Source]) -> list[Source]:
        self.reading = Reading()
        self._sources = sources
        self._renderer = None if self.options.tokenizer is None else Renderer(self.options.tokenizer, self.reading)
        self.wording = self._renderer
        self._waiting: list[_Waiting] = []
        self._waiting_chars = self._compared = self._misfits = self._counted_tokens = self._rendered_tokens = 0
        return sources

    def enter(self, call: Call) -> None:
        """Gives a call its row at once, and its tokens when the batch is full."""
        envelope, ledger, row = call.envelope, self.ledger, len(self.ledger.tip)
        delay = MISSING if envelope.delay_ms is None else delay_ns(envelope.delay_ms)
        scope = scope_of(envelope.model, envelope.adapter, envelope.cache_salt)
        if (rendered := self._rendered(call, row)) is None:
            prompt_tokens = self._counted_prompt(call)
        else:
            prompt_tokens = 1
            self._waiting.append(_Waiting(row, scope, *rendered, call.usage))
            self._waiting_chars += len(rendered[0].text if isinstance(rendered[0], PlainText) else rendered[0])
        lengths = prompt_tokens, call.usage.output_tokens
        ledger.add(envelope.timestamp, *lengths, None, EXACT, conversation=envelope.session_id, delay_ns=delay)
        if prefix_tokens := self.options.assume_prefix:
            if rendered is not None:
                raise InputError(HAS_IDS)
            ledger.set_ids(row, [0], scope, [min(prefix_tokens, prompt_tokens)])
        for record in [*call.records, {"cached_tokens": call.usage.cached_tokens}]:
            self.attributes.read(record)
        if self._waiting_chars > _BATCH_CHARS or len(self._waiting) >= _BATCH_ROWS:
            self._tokenize_batch()

    def name_untaken(self, fields: Fields, harmless: frozenset[str], where: str) -> None:
        """Warns of the fields that neither reached the prompt nor gave an attribute."""
        named = [f"{column}." for column in (self.options.columns or {}).values()]
        for key in fields.untaken(harmless):
            if self.attributes.names_attribute(key) or any(path.startswith(f"{key}.") for path in named):
                fields.take(key)
        self.reading.name_untaken(fields, harmless, where)

    @contextlib.contextmanager
    def one_of_many(self) -> Iterator[None]:
        """Lets a bad call be skipped without the others in its record."""
        try:
            yield
        except BadRow as error:
            self.skip(self.ledger.file, self.ledger.line, str(error))

    def finish(self) -> None:
        self._tokenize_batch()
        if self._renderer:
            self._renderer.finish()
        ledger = self.ledger
        if not ledger.tip and (remarks := self.reading.sentences()):
            raise self._sources[0].error(f"holds no requests that can be read. {' '.join(remarks)}")
        for column, remark in (
            (ledger.covered, "requests whose text was not logged share nothing"),
            (ledger.output_tokens, "requests whose answer was not logged generate one token"),
        ):
            missing = [row for row, value in enumerate(column) if value == MISSING]
            for row in set(missing).difference(self.struck_rows) if len(missing) < len(column) else ():
                column[row] = 0
                self.reading.warn(remark)
        self.assumptions += self.reading.sentences()
        if tokens := self.options.assume_prefix:
            self.assumptions.append(
                f"Sharing is assumed, not observed: all prompts open with the same {tokens:,} tokens."
            )
        if self._misfits > _LENGTH_TOLERANCE * self._compared:
            self.assumptions.append(
                f"Warning: {self._misfits:,} of {self._compared:,} prompts are over {_LENGTH_TOLERANCE:.0%} off the "
                f"server's own counts: in all {self._rendered_tokens:,} tokens here, and {self._counted_tokens:,} "
                "there. The server may have another tokenizer or template, or the log may lack part of the text."
            )

    def _rendered(self, call: Call, row: int) -> tuple[Rendered, Rendered] | None:
        """Returns the prompt and the answer, or None if only their counts can be had."""
        answer: Rendered = call.answer if isinstance(call.answer, list) else []
        if self._renderer is None or call.prompt is None:
            return (call.prompt, answer) if isinstance(call.prompt, list) else None
        if isinstance(call.answer, Message):
            answer = self._renderer.answer(call.answer, call.prompt)
        return self._renderer.prompt(call.prompt, row), answer

    def _counted_prompt(self, call: Call) -> int:
        if call.prompt is None and not call.usage.prompt_tokens:
            raise BadRow("it has neither messages nor a prompt, nor a count of their tokens")
        if not call.usage.prompt_tokens:
            cause = "holds text, which must be tokenized; pass --tokenizer with a model's name or folder"
            raise BadRow(cause) if self.ledger.tip else self._sources[self.ledger.file].error(cause)
        if call.prompt is not None:
            self.reading.note("Text is read by the server's counts; --tokenizer would show what it shares. Requests")
        return call.usage.prompt_tokens

    def _tokenize_batch(self) -> None:
        waiting, self._waiting, self._waiting_chars = self._waiting, [], 0
        batch: list[Any] = [text for each in waiting for text in (each.prompt, each.answer)]
        tokens = self._renderer.tokens(batch) if self._renderer else batch
        for each, prompt, answer in zip(waiting, tokens[::2], tokens[1::2], strict=True):
            try:
                self._fill_row(each, prompt, answer)
            except BadRow as error:
                self.skip(self.ledger.files[each.row], self.ledger.lines[each.row], str(error))
                self.struck_rows.append(each.row)

    def _fill_row(self, waiting: _Waiting, prompt: list[Any], answer: list[Any]) -> None:
        ledger, row, usage = self.ledger, waiting.row, waiting.usage
        ledger.prompt_tokens[row] = checked_tokens("the prompt", len(prompt), least=1)
        # A server's count includes what the text leaves out, such as thinking, so it sets the length.
        if answer and usage.output_tokens in (None, len(answer)):
            ledger.output_tokens[row] = checked_tokens("the answer", len(answer))
            self.holds_answers = True
        elif answer:
            self.reading.note("Answers whose text has another length than the server counted do not recur")
            answer = []
        ledger.set_ids(row, prompt + answer, waiting.scope)
        if counted := usage.prompt_tokens:
            self._compared += 1
            self._misfits += abs(len(prompt) - counted) > max(_LENGTH_TOLERANCE * counted, _LENGTH_SLACK_TOKENS)
            self._counted_tokens += counted
            self._rendered_tokens += len(prompt)
