"""Compares two prompts from the token at which they part, to find where they agree again."""

from kvsim_traces.breaks.parting import LONG_TOKENS, NEAR_TOKENS, SHORT_TOKENS, Difference, Parting, is_varied
from kvsim_traces.breaks.reorderings import reordering, replacement_before_reordering


def likeliest_difference(parting: Parting, anchor: int) -> Difference | None:
    """Returns how two prompts differ, given a position at which the later may agree again."""
    if not is_varied(parting.later):
        return replacement(parting, anchor)
    if difference := reordering(parting):
        return difference
    difference = replacement(parting, anchor)
    if difference and max(difference.earlier_tokens, difference.later_tokens) <= SHORT_TOKENS:
        return difference
    return replacement_before_reordering(parting) or difference


def replacement(parting: Parting, anchor: int) -> Difference | None:
    """Returns the difference if a long stretch of the later prompt around this position is in the earlier."""
    if (found := parting.find(anchor)) < 0:
        return None
    places = [found]  # there are more in a text that repeats itself
    while len(places) < LONG_TOKENS and (found := parting.find(anchor, found + 1, places[0] + LONG_TOKENS)) >= 0:
        places.append(found)
    places.sort(key=lambda place: abs(place - anchor))
    equal, earlier, later = max((parting.stretch(place, anchor) for place in places[:8]), key=lambda one: one[0])
    if equal < SHORT_TOKENS:
        return None
    # A turn holds the end of the one before, even where it has dropped more than this from it.
    is_next_turn = earlier + equal + NEAR_TOKENS >= len(parting.earlier) or (
        later <= SHORT_TOKENS < earlier and _holds_earlier_end(parting)
    )
    if equal < LONG_TOKENS and not (is_next_turn and later == 0):
        return None
    differing = max(earlier, later)
    if differing > SHORT_TOKENS and not is_varied(parting.later[later : later + equal]):
        return None
    is_doubtful = differing > max(LONG_TOKENS, equal // 4) and not is_next_turn
    return Difference(earlier, later, equal, is_doubtful=is_doubtful)


def _holds_earlier_end(parting: Parting) -> bool:
    return parting.earlier[-SHORT_TOKENS - NEAR_TOKENS : -NEAR_TOKENS].tobytes() in parting.later.tobytes()
