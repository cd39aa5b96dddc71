"""Recognises a list, such as of tools or documents, whose items come in another order."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from kvsim_traces.breaks.parting import LONG_TOKENS, NEAR_TOKENS, SHORT_TOKENS, Difference, Parting
from kvsim_traces.breaks.tree import common_length
from kvsim_traces.prompts import Tokens

_LEAST_MOVED_TOKENS = 24
_LEAST_MEAN_STRETCH_TOKENS = 16
_MOST_STRETCHES = 512  # each is searched for, so a prompt of many must not cost their square
_MARKER_TOKENS = 3  # a template has at least so many around a list


def reordering(parting: Parting) -> Difference | None:
    """Returns the difference if both open with the same items, such as tools, in another order."""
    size = min(len(parting.earlier), len(parting.later))
    if size < _LEAST_MOVED_TOKENS:
        return None
    # Sums of hashes are blind to order, so they agree where both have brought the same tokens.
    agree = (_hashed(parting.earlier[:size]) - _hashed(parting.later[:size])).cumsum(dtype=np.uint32) == 0
    moved = int(agree.argmax()) + 1
    if moved >= _LEAST_MOVED_TOKENS:
        return Difference(moved, moved, is_reordering=True)
    return _loose_reordering(parting)


def replacement_before_reordering(parting: Parting) -> Difference | None:
    """Returns a short difference that is followed too soon for a long stretch by items in another order."""
    markers = list(_markers(parting.earlier))
    if not (common := set(markers).intersection(_markers(parting.later))):
        return None
    done = 0
    for position, marker in enumerate(_markers(parting.later)):
        if position < done or marker not in common:
            continue
        equal, earlier, later = parting.stretch(markers.index(marker), position)
        if moved := reordering(Parting(parting.earlier[earlier + equal :], parting.later[later + equal :])):
            return Difference(earlier, later, equal + moved.later_tokens)
        done = later + equal
    return None


def _loose_reordering(parting: Parting) -> Difference | None:
    """Follows the items one by one, for lists whose separators merge with the items into other tokens."""
    if parting.find(2) < _LEAST_MOVED_TOKENS or Parting(parting.later, parting.earlier).find(2) < _LEAST_MOVED_TOKENS:
        return None
    position = later_end = earlier_end = stretches = 0
    while position - later_end < SHORT_TOKENS and stretches < _MOST_STRETCHES:
        if (found := parting.find(position)) < 0:
            position += 2
            continue
        equal = common_length(parting.earlier[found:], parting.later[position:])
        if stretches > 1 and max(abs(found - position), earlier_end - found) <= NEAR_TOKENS:
            earlier_end, later_end = found + equal, position + equal  # they are in step again
            break
        later_end = position = position + equal
        earlier_end = max(earlier_end, found + equal)
        stretches += 1
        if later_end > earlier_end + SHORT_TOKENS or later_end < _LEAST_MEAN_STRETCH_TOKENS * (stretches - 2):
            return None
    else:
        earlier_end, later_end = _past_separators(parting, earlier_end, later_end)
    if later_end < LONG_TOKENS or _unpaired(parting.earlier[:earlier_end], parting.later[:later_end]) > 2 * NEAR_TOKENS:
        return None
    equal = common_length(parting.earlier[:earlier_end][::-1], parting.later[:later_end][::-1])
    return Difference(earlier_end - equal, later_end - equal, equal, is_reordering=True)


def _past_separators(parting: Parting, earlier: int, later: int) -> tuple[int, int]:
    for position in range(later, later + NEAR_TOKENS):
        if (found := parting.find(position, earlier, earlier + NEAR_TOKENS, _MARKER_TOKENS)) >= 0:
            return found, position
    return earlier, later


def _hashed(tokens: Tokens) -> NDArray[np.uint32]:
    hashes = tokens.view(np.uint32) * np.uint32(0x9E3779B1)
    hashes *= hashes >> np.uint32(15)
    return hashes


def _unpaired(one: Tokens, other: Tokens) -> int:
    """Returns about how many tokens of two arrays are left over when equal ones are paired."""
    bins = 1 << 12
    return int(abs(np.bincount(one % bins, minlength=bins) - np.bincount(other % bins, minlength=bins)).sum())


def _markers(tokens: Tokens) -> Iterator[tuple[int, ...]]:
    opening = tokens[:LONG_TOKENS].tolist()
    return zip(*(opening[start:] for start in range(_MARKER_TOKENS)), strict=False)
