"""Tokens for what a log does not hold as text, such as a picture. In a message, a short mark holds their place."""

import re

FIRST_STAND_IN = 2**61
MARK = re.compile(r"(⟦[a-z]+ \d+⟧)")


class StandIns:
    def __init__(self) -> None:
        self.tokens_by_mark: dict[str, range] = {}
        self.mark_by_first_token: dict[int, str] = {}
        self._mark_by_content: dict[bytes, str] = {}
        self._next_token = FIRST_STAND_IN

    def mark_of(self, kind: str, digest: bytes) -> str:
        """Returns the mark of one token that stands for this content wherever it recurs."""
        if digest not in self._mark_by_content:
            self._mark_by_content[digest] = self.new_mark(kind, 1)
        return self._mark_by_content[digest]

    def new_mark(self, kind: str, token_count: int) -> str:
        """Returns the mark of this many tokens that equal no others."""
        mark = f"⟦{kind} {len(self.tokens_by_mark) + 1}⟧"
        self.tokens_by_mark[mark] = range(self._next_token, self._next_token + token_count)
        self.mark_by_first_token[self._next_token] = mark
        self._next_token += token_count
        return mark
