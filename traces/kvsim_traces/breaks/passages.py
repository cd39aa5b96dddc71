"""Tells a passage that follows nearly every long difference at a place from one that some prompts happen to quote.

Fixed instructions after retrieved documents are a break, since they could come first. A document that two requests
both retrieved is none.
"""

import collections

from kvsim_traces.breaks.anchors import GRAM_TOKENS
from kvsim_traces.breaks.parting import LONG_TOKENS
from kvsim_traces.breaks.tree import Branch
from kvsim_traces.prompts import Tokens

_LEAST_REQUESTS = 3


class Passages:
    """Takes note of passages in one pass over the trace, to know the fixed ones in the next."""

    def __init__(self) -> None:
        self._noted: dict[Branch, collections.Counter[bytes]] = collections.defaultdict(collections.Counter)
        self._fixed: set[bytes] = set()

    def note(self, place: Branch, passage: Tokens) -> None:
        self._noted[place][passage[:GRAM_TOKENS].tobytes()] += 1

    def settle(self) -> bool:
        """Decides which passages are fixed, and tells whether any is."""
        for openings in self._noted.values():
            [(opening, requests)] = openings.most_common(1)
            if requests >= _LEAST_REQUESTS and 2 * requests > openings.total():
                self._fixed.add(opening)
        return bool(self._fixed)

    def is_fixed(self, passage: Tokens) -> bool:
        """What differs may end in the same words, so that the equal stretch begins a little early."""
        starts = range(LONG_TOKENS - GRAM_TOKENS) if self._fixed else ()
        return any(passage[start : start + GRAM_TOKENS].tobytes() in self._fixed for start in starts)
