"""What is left of two prompts from the token at which they part, and the means to search it."""

from typing import NamedTuple

from kvsim_traces.breaks.anchors import GRAM_TOKENS
from kvsim_traces.breaks.tree import common_length
from kvsim_traces.prompts import Tokens

LONG_TOKENS = 64
"""An equal stretch of this many tokens is more than a recurring phrase, or a template's markers."""
SHORT_TOKENS = 32
"""A timestamp, a name or the end of a turn is about this long at most."""
NEAR_TOKENS = 8
"""A separator may shift what follows it by this much."""
_LEAST_VARIETY = 8
_SAMPLED_TOKENS = 2048


class Difference(NamedTuple):
    """The tokens of each prompt that differ, and the equal ones that follow."""

    earlier_tokens: int
    later_tokens: int
    equal_tokens: int = 0
    is_reordering: bool = False
    is_doubtful: bool = False
    """Whether so much differs that the two may only quote the same passage."""


class Parting:
    """What is left of an earlier and a later prompt after their common prefix."""

    def __init__(self, earlier: Tokens, later: Tokens) -> None:
        self.earlier, self.later = earlier, later
        self._earlier_bytes = earlier.tobytes()

    def stretch(self, earlier: int, later: int) -> tuple[int, int, int]:
        """Returns the length of the equal stretch around these positions, and its start in each prompt."""
        before = common_length(self.earlier[:earlier][::-1], self.later[:later][::-1])
        return before + common_length(self.earlier[earlier:], self.later[later:]), earlier - before, later - before

    def find(self, later: int, start: int = 0, end: int | None = None, size: int = GRAM_TOKENS) -> int:
        """Returns where the earlier prompt has the later one's n-gram at this position, or -1."""
        gram, width = self.later[later : later + size], self.later.itemsize
        if len(gram) < size:
            return -1
        found = self._earlier_bytes.find(gram.tobytes(), max(start, 0) * width, end and (end + size) * width)
        return -1 if found % width else found // width


def is_varied(tokens: Tokens) -> bool:
    """Tells text from padding and the like, whose few distinct tokens agree by chance."""
    return any(len(set(tokens[:size].tolist())) >= _LEAST_VARIETY for size in (SHORT_TOKENS, _SAMPLED_TOKENS))
