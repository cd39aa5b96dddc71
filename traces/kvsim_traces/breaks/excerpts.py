"""Shows the text on both sides of the place where two prompts part."""

import dataclasses

from kvsim_traces.breaks.anchors import GRAM_TOKENS
from kvsim_traces.breaks.differences import likeliest_difference, replacement
from kvsim_traces.breaks.parting import SHORT_TOKENS, Parting
from kvsim_traces.breaks.tree import common_length
from kvsim_traces.prompts import Prompts, Tokens
from kvsim_traces.trace import Trace

_SHOWN_TOKENS = 24
_SHOWN_IDS = 8
_SEARCHED_TOKENS = 4096


@dataclasses.dataclass(frozen=True)
class Excerpt:
    """Short pieces of two prompts, as the log has them: escape them for display. `…` ends a side that was cut."""

    before: str
    """What both have up to the place."""
    earlier: str
    later: str
    after: str
    """What both have once they agree again. It is empty if they do not."""


def excerpt(trace: Trace, earlier: int, later: int, position: int) -> Excerpt | None:
    """Returns the text where two requests part, or None if the trace does not have their tokens."""
    prompts = trace.prompts
    if prompts is None or not (prompts.known_tokens[earlier] and prompts.known_tokens[later]):
        return None
    tokens = prompts.of(later, 0, int(trace.prompt_tokens[later]))
    return excerpt_of(prompts, tokens[:position], prompts.of(earlier, position), tokens[position:])


def field_of(trace: Trace, request: int, position: int) -> str | None:
    """Names the message or field in which a token of a request lies, if the trace was read from text."""
    prompts = trace.prompts
    if prompts is None or prompts.wording is None or not prompts.known_tokens[request]:
        return None
    return prompts.wording.field_at(int(prompts.row[request]), prompts.ids(prompts.of(request, 0, position)))


def excerpt_of(prompts: Prompts, before: Tokens, earlier: Tokens, later: Tokens) -> Excerpt:
    """Words the tokens before a place, and those that each of two prompts has from there on."""
    shown = _SHOWN_IDS if prompts.wording is None else _SHOWN_TOKENS
    earlier_end, later_end = _ends_of_difference(earlier, later)
    equal = common_length(earlier[earlier_end:], later[later_end:])
    sides = earlier[:earlier_end], later[:later_end]
    one, other = (_worded(prompts, side[:shown]) + "…" * (len(side) > shown) for side in sides)
    after = later[later_end : later_end + min(equal, shown)]
    return Excerpt(_worded(prompts, before[-shown:]), one, other, _worded(prompts, after))


def _ends_of_difference(earlier: Tokens, later: Tokens) -> tuple[int, int]:
    parting = Parting(earlier, later)
    anchors = range(0, min(len(later), _SEARCHED_TOKENS), SHORT_TOKENS - GRAM_TOKENS)
    replacements = (replacement(parting, anchor) for anchor in anchors)
    if difference := likeliest_difference(parting, 0) or next(filter(None, replacements), None):
        return difference.earlier_tokens, difference.later_tokens
    equal = common_length(earlier[::-1], later[::-1])
    return len(earlier) - equal, len(later) - equal


def _worded(prompts: Prompts, tokens: Tokens) -> str:
    ids = prompts.ids(tokens)
    return " ".join(map(str, ids)) if prompts.wording is None else prompts.wording.decode(ids)
