"""The way back from a prompt's tokens to its text, for explaining where prompts part."""

from collections.abc import Sequence
from typing import Protocol


class Wording(Protocol):
    """What a reader of text remembers of it. It is never stored with a trace."""

    def decode(self, tokens: Sequence[int]) -> str:
        """Returns these tokens as text, special tokens included."""

    def field_at(self, row: int, tokens_before: Sequence[int]) -> str | None:
        """Names the message or field of a ledger row's prompt in which the token after these lies."""
