"""Groups edits by their cause."""

import collections
import dataclasses
import statistics

from kvsim_traces.breaks.mending import Edit, Mending
from kvsim_traces.breaks.parting import SHORT_TOKENS
from kvsim_traces.breaks.tree import Branch

_LEAST_EDITS_AT_A_PLACE = 3
_LEAST_SHARE_OF_SHORTENINGS = 0.2  # a place with fewer is one conversation's


@dataclasses.dataclass(eq=False)
class Cause:
    """Edits that one change to an application would make needless."""

    edits: list[Edit]
    behind: list["Cause"] = dataclasses.field(default_factory=list)
    """The causes that come before it in its prompts."""
    depth: int = 0
    """More than that of any cause before it, so that no request has two causes of one depth."""
    requests: int = 0
    recoverable_tokens: int = 0


def causes_of(mending: Mending) -> list[Cause]:
    """Returns a cause for each place in the tree that many edits share, and one for the scattered edits of a kind."""
    edits = list(dict.fromkeys(edit for of_request in mending.edits for edit in of_request))
    reorderings = _by_place([edit for edit in edits if edit.difference.is_reordering], mending)
    replacements = _by_place([edit for edit in edits if not edit.difference.is_reordering], mending)
    groups = _grouped_reorderings(reorderings, mending) + _grouped_replacements(replacements, mending)
    groups = sorted(filter(None, groups), key=lambda group: statistics.median_low(edit.start for edit in group))
    causes = [Cause(group) for group in groups]
    _stack(causes, mending)
    return causes


def _grouped_reorderings(places: list[list[Edit]], mending: Mending) -> list[list[Edit]]:
    """A rare reordering of a list's later items joins the place at which its branch, and so the list, begins."""
    shared = [place for place in places if len(place) >= _LEAST_EDITS_AT_A_PLACE]
    by_start = {edit.mended_start: place for place in shared for edit in place}
    scattered: list[Edit] = []
    for edit in [edit for place in places if len(place) < _LEAST_EDITS_AT_A_PLACE for edit in place]:
        fork = mending.tips[edit.earlier].at(edit.mended_start).start
        near = (by_start[start] for start in range(fork - SHORT_TOKENS, fork + SHORT_TOKENS) if start in by_start)
        next(near, scattered).append(edit)
    return [*shared, scattered]


def _grouped_replacements(places: list[list[Edit]], mending: Mending) -> list[list[Edit]]:
    """Histories are rewritten at another place in each conversation, and all for one cause."""
    least_shortenings = _LEAST_SHARE_OF_SHORTENINGS * sum(len(place) for place in places if _shortens(place))
    shared, scattered = [], []
    for place in places:
        is_history = _shortens(place) and (len(place) < least_shortenings or not _has_one_start(place, mending))
        if len(place) < _LEAST_EDITS_AT_A_PLACE or is_history:
            scattered += place
        else:
            shared.append(place)
    return [*shared, scattered]


def _by_place(edits: list[Edit], mending: Mending) -> list[list[Edit]]:
    """Joins edits whose spans overlap on some branch. A span reaches back, as timestamps part at any digit."""
    spans: dict[Branch, list[tuple[int, int, int]]] = collections.defaultdict(list)
    for index, edit in enumerate(edits):
        start = edit.mended_start - SHORT_TOKENS
        end = edit.mended_end if edit.difference.is_reordering else edit.mended_start
        branch = mending.tips[edit.earlier].at(end)
        spans[branch].append((start, end, index))
        while branch.parent is not None and start <= branch.start:
            spans[branch.parent].append((start, branch.start, index))
            branch = branch.parent
    leader = list(range(len(edits)))

    def leader_of(index: int) -> int:
        while leader[index] != index:
            leader[index] = leader[leader[index]]
            index = leader[index]
        return index

    for on_branch in spans.values():
        reach, previous = -SHORT_TOKENS - 1, 0
        for start, end, index in sorted(on_branch):
            if start <= reach:
                leader[leader_of(index)] = leader_of(previous)
            reach, previous = max(reach, end), index
    places = collections.defaultdict(list)
    for index, edit in enumerate(edits):
        places[leader_of(index)].append(edit)
    return list(places.values())


def _shortens(edits: list[Edit]) -> bool:
    """Tells whether most of these take tokens out, as dropping turns, reasoning or tool results does."""
    sizes = [(edit.difference.earlier_tokens, edit.difference.later_tokens) for edit in edits]
    return 2 * sum(later == 0 or earlier - later > SHORT_TOKENS for earlier, later in sizes) > len(edits)


def _has_one_start(edits: list[Edit], mending: Mending) -> bool:
    """Tells truncation after a system prompt from the rewriting of first turns, which only lie near to each other."""
    starts = ((mending.tips[edit.earlier].at(edit.mended_start - 1), edit.mended_start) for edit in edits)
    return 2 * max(collections.Counter(starts).values()) > len(edits)


def _stack(causes: list[Cause], mending: Mending) -> None:
    """Gives each cause its depth, and the causes that precede it in a tenth of its requests or more."""
    number = {edit: index for index, cause in enumerate(causes) for edit in cause.edits}
    mixes = collections.Counter(frozenset(number[edit] for edit in edits if edit in number) for edits in mending.edits)
    together: list[collections.Counter[int]] = [collections.Counter() for _ in causes]
    for mix, requests in mixes.items():
        for index in mix:
            together[index].update(dict.fromkeys(mix, requests))
    for index, cause in enumerate(causes):
        before = sorted(other for other in together[index] if other < index)
        cause.depth = max((causes[other].depth + 1 for other in before), default=0)
        cause.behind = [causes[other] for other in before if 10 * together[index][other] >= together[index][index]]
