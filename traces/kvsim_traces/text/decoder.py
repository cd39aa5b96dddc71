"""The wording of a trace that holds token ids."""

import functools
from collections.abc import Sequence

from kvsim_traces.text.stand_ins import StandIns
from kvsim_traces.text.tokenizer import Tokenizer


class Decoder:
    """It loads the tokenizer only once a text is asked for, as simulating needs none."""

    def __init__(self, tokenizer_name: str) -> None:
        self._name = tokenizer_name

    @functools.cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self._name, StandIns())

    def decode(self, tokens: Sequence[int]) -> str:
        """Ids that the tokenizer does not have stay numbers."""
        if max(tokens, default=0) >= len(self._tokenizer.library):
            return " ".join(map(str, tokens))
        return self._tokenizer.decode(tokens)

    def field_at(self, row: int, tokens_before: Sequence[int]) -> None:
        return None
