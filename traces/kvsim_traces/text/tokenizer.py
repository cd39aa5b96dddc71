"""Turns text into tokens and back, through a Hugging Face tokenizer."""

import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any

from kvsim_base.errors import InputError, brief, require
from kvsim_traces.limits import MAX_REQUEST_TOKENS
from kvsim_traces.reading.rows import BadRow
from kvsim_traces.text.stand_ins import FIRST_STAND_IN, MARK, StandIns

_MOST_REMEMBERED_CHARS = 1 << 25
_SLICE_CHARS = 1 << 20
_MEND = "give a model's name, or a folder that holds its tokenizer's files"


class Tokenizer:
    """Prompts repeat their histories, so it cuts them before special tokens and tokenizes each piece once.

    That is exact, because the library itself cuts a text at these tokens before it does anything else.
    """

    def __init__(self, name: str, stand_ins: StandIns) -> None:
        require("transformers", "text", "--tokenizer")
        from transformers import AutoTokenizer

        try:
            self.library: Any = AutoTokenizer.from_pretrained(name)
        except Exception as error:  # the library raises many kinds
            cause = str(error).strip().partition("\n")[0][:200]
            raise InputError(f"--tokenizer {name}: cannot be loaded ({cause}); {_MEND}") from None
        if len(self.library) <= len(self.library.added_tokens_decoder):  # what the library makes of a lone config.json
            raise InputError(f"--tokenizer {name}: has no vocabulary; {_MEND}")
        self.name = name
        self._stand_ins = stand_ins
        self._cuts = _cuts_of(self.library)
        self._remembered: dict[str, list[int]] = {}
        self._remembered_chars = 0

    def check(self, text: str) -> None:
        """Refuses a text that would spoil its whole batch."""
        if not text.isascii() and re.search("[\ud800-\udfff]", text):
            raise BadRow("its text holds half of a surrogate pair, which no tokenizer takes")
        if len(text) > MAX_REQUEST_TOKENS:  # counted in slices, which takes little memory
            slices = (text[start : start + _SLICE_CHARS] for start in range(0, len(text), _SLICE_CHARS))
            counts = itertools.accumulate(len(self._batch([each], False)[0]) for each in slices)
            if any(count > MAX_REQUEST_TOKENS for count in counts):
                raise BadRow(f"its text has more than the limit of {MAX_REQUEST_TOKENS:,} tokens")

    def encode(self, texts: list[tuple[str, bool]]) -> list[list[int]]:
        """Returns each text's tokens. With each comes whether it gets the special tokens that open a sequence."""
        if self._remembered_chars > _MOST_REMEMBERED_CHARS:
            self.forget_pieces()
        known, marks = self._remembered, self._stand_ins.tokens_by_mark
        cut = [[] if opening else self._pieces(text) for text, opening in texts]
        new = [each for each in dict.fromkeys(itertools.chain(*cut)) if each not in known and each not in marks]
        known.update(zip(new, self._batch(new, False), strict=True))
        self._remembered_chars += sum(map(len, new))
        whole = iter(self._batch([text for text, opening in texts if opening], True))
        encoded = []
        for (_, opening), pieces in zip(texts, cut, strict=True):
            tokens = next(whole) if opening else []
            for piece in pieces:
                tokens += marks[piece] if piece in marks else known[piece]
            encoded.append(tokens)
        return encoded

    def forget_pieces(self) -> None:
        self._remembered, self._remembered_chars = {}, 0

    def decode(self, tokens: Sequence[int]) -> str:
        marks, texts = self._stand_ins.mark_by_first_token, list[str]()
        for stands_in, run in itertools.groupby(map(int, tokens), FIRST_STAND_IN.__le__):
            if stands_in:
                texts += (marks.get(token, "") for token in run)
            else:
                texts.append(self.library.decode(list(run), clean_up_tokenization_spaces=False))
        return "".join(texts)

    def _pieces(self, text: str) -> list[str]:
        parts = MARK.split(text) if self._stand_ins.tokens_by_mark else [text]
        if self._cuts is None:
            return parts
        pieces = []
        for part in parts:
            starts = [0, *(cut.start() for cut in self._cuts.finditer(part)), len(part)]
            pieces += [part[start:end] for start, end in itertools.pairwise(starts)]
        return pieces

    @functools.cached_property
    def _backend(self) -> Any:
        self.library("")  # a plain call switches off any truncation or padding that was saved with the tokenizer
        return self.library.backend_tokenizer

    def _batch(self, texts: list[str], opening: bool) -> list[list[int]]:
        try:
            if self.library.is_fast:  # called directly, it spares itself the offsets of the tokens
                return [each.ids for each in self._backend.encode_batch_fast(texts, add_special_tokens=opening)]
            return [self.library.encode(text, add_special_tokens=opening, verbose=False) for text in texts]
        except Exception as error:  # the library raises many kinds
            raise InputError(f"--tokenizer {self.name}: fails on this text ({brief(str(error), 120)})") from None


def _cuts_of(library: Any) -> re.Pattern[str] | None:
    """Returns the pattern of the template's special tokens that are tokens whatever stands before them."""
    if not library.is_fast or library.split_special_tokens:
        return None
    added, template = list(library.added_tokens_decoder.values()), str(library.chat_template)
    cuts = [
        token.content
        for token in added
        if token.content in template
        and not (token.lstrip or token.single_word or token.normalized)
        and not any(token.content in other.content[1:] for other in added)
    ]
    return re.compile("|".join(map(re.escape, sorted(cuts, key=len, reverse=True)))) if cuts else None
