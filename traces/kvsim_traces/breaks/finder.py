"""Finds and ranks the breaks of a trace."""

import dataclasses

from kvsim_base.garbage import gc_paused
from kvsim_traces.breaks.causes import Cause, causes_of
from kvsim_traces.breaks.excerpts import Excerpt, excerpt_of, field_of
from kvsim_traces.breaks.mending import Edit, Mending, unmended
from kvsim_traces.breaks.parting import LONG_TOKENS
from kvsim_traces.breaks.recovery import count_recovery
from kvsim_traces.breaks.tree import common_length
from kvsim_traces.prompts import Tokens
from kvsim_traces.trace import Trace

# Prompts quote the same words by chance too. A cause needs the first share of all unshared tokens to be a break, or
# the second if it costs much in each request that it strikes.
_LEAST_SHARE, _LEAST_SHARE_IF_COSTLY = 0.01, 0.001
_COSTLY_TOKENS = 2 * LONG_TOKENS


@dataclasses.dataclass(frozen=True)
class Break:
    """A place where prompts part, although long stretches after it are equal again."""

    position: int
    """The first token that differs, from 0. Where that varies among the requests, it is the least."""
    requests: int
    """How many would hit more without it."""
    recoverable_tokens: int
    """The hits that an unlimited cache would gain without it. No token counts under two breaks."""
    example: tuple[int, int]
    """An earlier and a later request that part here. `position` counts the later one's tokens."""
    field: str | None
    text: Excerpt | None
    behind: tuple[int, ...] = ()
    """The positions of the breaks before it in the same prompts. Its tokens are counted with those mended."""


def find_breaks(trace: Trace, block_size: int) -> list[Break] | None:
    """Returns the breaks, the costliest first, or None if the trace has no tokens."""
    if trace.prompts is None:
        return None
    with gc_paused():
        mending = Mending(trace, trace.prompts)
        causes = causes_of(mending)
        count_recovery(causes, mending, trace.prompt_tokens, block_size)
    unshared = int((trace.prompt_tokens - mending.shared_tokens).clip(0).sum())
    reported = dict.fromkeys(one for cause in causes if _matters(cause, unshared) for one in (*cause.behind, cause))
    breaks = {cause: _described(cause, mending, trace) for cause in reported}
    for cause, found in breaks.items():
        behind = tuple(breaks[other].position for other in cause.behind if other in breaks)
        breaks[cause] = dataclasses.replace(found, behind=behind)
    return sorted(breaks.values(), key=lambda found: (-found.recoverable_tokens, found.position))


def _matters(cause: Cause, unshared_tokens: int) -> bool:
    is_costly = cause.recoverable_tokens > _COSTLY_TOKENS * cause.requests
    return cause.recoverable_tokens > (_LEAST_SHARE_IF_COSTLY if is_costly else _LEAST_SHARE) * unshared_tokens


def _described(cause: Cause, mending: Mending, trace: Trace) -> Break:
    for edit in sorted(cause.edits, key=lambda edit: (edit.start, edit.request)):
        later = mending.original(edit.request)
        earlier, theirs = _counterpart(edit, mending)
        if common_length(theirs, later[edit.start :]) == 0:  # an edit that took another's place may begin too early
            break
    text = excerpt_of(mending.prompts, later[: edit.start], theirs, later[edit.start :])
    field = field_of(trace, edit.request, edit.start)
    return Break(edit.start, cause.requests, cause.recoverable_tokens, (earlier, edit.request), field, text)


def _counterpart(edit: Edit, mending: Mending) -> tuple[int, Tokens]:
    """Returns the request whose own tokens an edit puts in, and its tokens from there on."""
    earlier = edit.earlier
    while (source := _edit_at(mending.edits[earlier], edit.mended_start)) is not None:
        earlier = source.earlier
    _, start, _ = unmended(mending.edits[earlier], edit.mended_start)
    return earlier, mending.original(earlier, start)


def _edit_at(edits: tuple[Edit, ...], mended_position: int) -> Edit | None:
    return next((edit for edit in edits if edit.mended_start <= mended_position < edit.mended_end), None)
