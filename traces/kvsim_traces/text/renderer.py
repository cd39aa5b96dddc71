"""Turns prompts and answers into the text that a server would tokenize, and remembers where their fields lie."""

from collections.abc import Sequence
from typing import TypeAlias

from kvsim_base.errors import InputError
from kvsim_traces.text.conversation import Conversation, Message, PlainText, Prompt, Reading
from kvsim_traces.text.layout import Layout, layout_of
from kvsim_traces.text.template import LEFT_OUT, ChatTemplate
from kvsim_traces.text.tokenizer import Tokenizer

Rendered: TypeAlias = PlainText | list[int]
_PLAIN_LAYOUT = Layout([(0, "prompt")])


class Renderer:
    """It is also the `Wording` of a log."""

    def __init__(self, tokenizer_name: str, reading: Reading) -> None:
        self._tokenizer = Tokenizer(tokenizer_name, reading.stand_ins)
        self._reading = reading
        self._templates: dict[str, ChatTemplate] = {}
        self._layouts: dict[int, Layout] = {}

    def prompt(self, prompt: Prompt, row: int) -> Rendered:
        """Renders the prompt of this row of the ledger."""
        self._layouts[row] = _PLAIN_LAYOUT
        if isinstance(prompt, Conversation):
            text, messages = self._template(prompt).prompt(prompt)
            self._layouts[row], lacking_roles = layout_of(text, messages, prompt.tools)
            for role in lacking_roles:
                self._reading.warn(
                    LEFT_OUT, "tool results" if role == "tool" else f"the text of {role[:20]!r} messages"
                )
            prompt = PlainText(text, prompt.adds_special_tokens)
        if isinstance(prompt, PlainText):
            self._tokenizer.check(prompt.text)
        return prompt

    def answer(self, answer: Message, prompt: Prompt) -> PlainText:
        if isinstance(prompt, Conversation) and not prompt.continues_last_message:
            text = self._template(prompt).answer(answer, prompt.template_inputs)
        else:
            text = "".join(answer.texts)
        self._tokenizer.check(text)
        return PlainText(text, adds_special_tokens=False)

    def tokens(self, batch: list[Rendered]) -> list[list[int]]:
        texts = [(each.text, each.adds_special_tokens) for each in batch if isinstance(each, PlainText)]
        encoded = iter(self._tokenizer.encode(texts))
        return [next(encoded) if isinstance(each, PlainText) else each for each in batch]

    def finish(self) -> None:
        """Frees all that the wording does not need, as that outlives the reading."""
        self._tokenizer.forget_pieces()
        self._templates.clear()

    def decode(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode(tokens)

    def field_at(self, row: int, tokens_before: Sequence[int]) -> str | None:
        layout = self._layouts.get(row)
        return layout.place_at(len(self.decode(tokens_before))) if layout else None

    def _template(self, conversation: Conversation) -> ChatTemplate:
        library = self._tokenizer.library
        try:
            source = library.get_chat_template(tools=conversation.tools or None)  # a model may have one for tools
        except ValueError:
            cause = "has no chat template; use that of an instruction model"
            raise InputError(f"--tokenizer {self._tokenizer.name}: {cause}") from None
        if source not in self._templates:
            self._templates[source] = ChatTemplate(library, source, self._reading)
        return self._templates[source]
