"""Compares two prompts from the token at which they part, to find where they agree again."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvsim_traces.breaks.anchors import GRAM_TOKENS
from kvsim_traces.breaks.tree import common_length
from kvsim_traces.prompts import Tokens

LONG_TOKENS = 64
"""An equal stretch of this many tokens is more than a recurring phrase, or a template's markers."""
SHORT_TOKENS = 32
"""A timestamp, a name or the end of a turn is about this long at most."""
_LEAST_MOVED_TOKENS = 24
_LEAST_VARIETY = 8  # distinct tokens; stretches with fewer agree by chance
_LEAST_MEAN_STRETCH_TOKENS = 16
_MOST_STRETCHES = 512  # each is searched for, so a prompt of many must not cost their square
_MARKER_TOKENS = 3  # a template has at least so many around a list
_NEAR_TOKENS = 8  # by which a separator may shift what follows it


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

    def difference(self, anchor: int) -> Difference | None:
        """Returns the likeliest difference, given a position at which the later prompt may agree again."""
        if not _is_varied(self.later[:LONG_TOKENS]):
            return self.replacement(anchor)
        if difference := self._reordering():
            return difference
        difference = self.replacement(anchor)
        if difference and max(difference.earlier_tokens, difference.later_tokens) <= SHORT_TOKENS:
            return difference
        return self._replacement_before_reordering() or difference

    def _reordering(self) -> Difference | None:
        """Returns the difference if both open with the same items, such as tools, in another order."""
        size = min(len(self.earlier), len(self.later))
        if size < _LEAST_MOVED_TOKENS:
            return None
        # Sums of hashes are blind to order, so they agree where both have brought the same tokens.
        agree = (_hashed(self.earlier[:size]) - _hashed(self.later[:size])).cumsum(dtype=np.uint32) == 0
        moved = int(agree.argmax()) + 1
        if moved >= _LEAST_MOVED_TOKENS:
            return Difference(moved, moved, is_reordering=True)
        return self._loose_reordering()

    def _loose_reordering(self) -> Difference | None:
        """Follows the items one by one, for lists whose separators merge with the items into other tokens."""
        if self._find(2) < _LEAST_MOVED_TOKENS or Parting(self.later, self.earlier)._find(2) < _LEAST_MOVED_TOKENS:
            return None
        position = later_end = earlier_end = stretches = 0
        while position - later_end < SHORT_TOKENS and stretches < _MOST_STRETCHES:
            if (found := self._find(position)) < 0:
                position += 2
                continue
            equal = common_length(self.earlier[found:], self.later[position:])
            if stretches > 1 and max(abs(found - position), earlier_end - found) <= _NEAR_TOKENS:
                earlier_end, later_end = found + equal, position + equal  # they are in step again
                break
            later_end = position = position + equal
            earlier_end = max(earlier_end, found + equal)
            stretches += 1
            if later_end > earlier_end + SHORT_TOKENS or later_end < _LEAST_MEAN_STRETCH_TOKENS * (stretches - 2):
                return None
        else:
            earlier_end, later_end = self._past_separators(earlier_end, later_end)
        if later_end < LONG_TOKENS or _unpaired(self.earlier[:earlier_end], self.later[:later_end]) > 2 * _NEAR_TOKENS:
            return None
        equal = common_length(self.earlier[:earlier_end][::-1], self.later[:later_end][::-1])
        return Difference(earlier_end - equal, later_end - equal, equal, is_reordering=True)

    def _past_separators(self, earlier: int, later: int) -> tuple[int, int]:
        for position in range(later, later + _NEAR_TOKENS):
            if (found := self._find(position, earlier, earlier + _NEAR_TOKENS, _MARKER_TOKENS)) >= 0:
                return found, position
        return earlier, later

    def _replacement_before_reordering(self) -> Difference | None:
        """Returns a short difference that is followed too soon for a long stretch by items in another order."""
        markers = {marker: found for found, marker in reversed(list(enumerate(_markers(self.earlier))))}
        done = 0
        for position, marker in enumerate(_markers(self.later)):
            if position < done or (found := markers.get(marker)) is None:
                continue
            equal, earlier, later = self._stretch(found, position)
            if moved := Parting(self.earlier[earlier + equal :], self.later[later + equal :])._reordering():
                return Difference(earlier, later, equal + moved.later_tokens)
            done = later + equal
        return None

    def replacement(self, anchor: int) -> Difference | None:
        """Returns the difference if a long stretch of the later prompt around this position is in the earlier."""
        if (found := self._find(anchor)) < 0:
            return None
        places = [found]  # there are more in a text that repeats itself
        while len(places) < LONG_TOKENS and (found := self._find(anchor, found + 1, places[0] + LONG_TOKENS)) >= 0:
            places.append(found)
        places.sort(key=lambda place: abs(place - anchor))
        equal, earlier, later = max((self._stretch(place, anchor) for place in places[:8]), key=lambda one: one[0])
        if equal < SHORT_TOKENS:
            return None
        # A turn holds the end of the one before, even where it has dropped more than this from it.
        is_next_turn = earlier + equal + _NEAR_TOKENS >= len(self.earlier) or (
            later <= SHORT_TOKENS < earlier and self._holds_earlier_end()
        )
        if equal < LONG_TOKENS and not (is_next_turn and later == 0):
            return None
        differing = max(earlier, later)
        if differing > SHORT_TOKENS and not _is_varied(self.later[later : later + equal]):
            return None
        is_doubtful = differing > max(LONG_TOKENS, equal // 4) and not is_next_turn
        return Difference(earlier, later, equal, is_doubtful=is_doubtful)

    def _holds_earlier_end(self) -> bool:
        return self.earlier[-SHORT_TOKENS - _NEAR_TOKENS : -_NEAR_TOKENS].tobytes() in self.later.tobytes()

    def _stretch(self, earlier: int, later: int) -> tuple[int, int, int]:
        """Returns the length of the equal stretch around these positions, and its start in each prompt."""
        before = common_length(self.earlier[:earlier][::-1], self.later[:later][::-1])
        return before + common_length(self.earlier[earlier:], self.later[later:]), earlier - before, later - before

    def _find(self, later: int, start: int = 0, end: int | None = None, size: int = GRAM_TOKENS) -> int:
        """Returns where the earlier prompt has the later one's n-gram at this position, or -1."""
        gram, width = self.later[later : later + size], self.later.itemsize
        if len(gram) < size:
            return -1
        found = self._earlier_bytes.find(gram.tobytes(), max(start, 0) * width, end and (end + size) * width)
        return -1 if found % width else found // width


def _hashed(tokens: Tokens) -> NDArray[np.uint32]:
    spread = tokens.view(np.uint32) * np.uint32(0x9E3779B1)
    return spread * (spread >> np.uint32(15))


def _unpaired(one: Tokens, other: Tokens) -> int:
    """Returns about how many tokens of two arrays are left over when equal ones are paired."""
    bins = 1 << 12
    return int(abs(np.bincount(one % bins, minlength=bins) - np.bincount(other % bins, minlength=bins)).sum())


def _markers(tokens: Tokens) -> Iterator[tuple[int, ...]]:
    opening = tokens[:LONG_TOKENS].tolist()
    return zip(*(opening[start:] for start in range(_MARKER_TOKENS)), strict=False)


def _is_varied(tokens: Tokens) -> bool:
    return len(set(tokens[: 2 * LONG_TOKENS].tolist())) >= _LEAST_VARIETY
