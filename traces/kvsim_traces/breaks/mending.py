"""Rewrites each prompt, in order of arrival, to agree with the earlier ones that it nearly continues."""

import collections
import dataclasses
from collections.abc import Iterator

import numpy as np

from kvsim_traces.breaks.anchors import Anchors
from kvsim_traces.breaks.differences import likeliest_difference, replacement
from kvsim_traces.breaks.parting import LONG_TOKENS, SHORT_TOKENS, Difference, Parting
from kvsim_traces.breaks.passages import Passages
from kvsim_traces.breaks.tree import Branch, common_length
from kvsim_traces.prompts import Prompts, Tokens
from kvsim_traces.trace import Trace

# These keep the work on a request in proportion to its length.
_MOST_NEW_EDITS = 12
_MOST_COMPARED_REQUESTS = 6
_MOST_GROWTH = 16  # a mended prompt holds all that was ever truncated from it


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Edit:
    """Puts tokens of the `earlier` request's mended prompt in place of those from `start` to `end` of a request."""

    request: int
    """The first to need it. Those that continue this request have the same edit."""
    earlier: int
    start: int
    end: int
    mended_start: int
    mended_end: int
    difference: Difference

    @property
    def shift(self) -> int:
        """How much later the tokens after it come in the mended prompt."""
        return self.mended_end - self.end


class Mending:
    """The edits of every request, and the tree of the mended prompts."""

    def __init__(self, trace: Trace, prompts: Prompts) -> None:
        self.prompts = prompts
        stored = trace.prompt_tokens + np.maximum(trace.output_tokens - 1, 0) * trace.answers_recur
        stored = np.minimum(stored, prompts.known_tokens)
        shared, closest = trace.sharing()
        self.shared_tokens = np.minimum(shared, stored)
        self.scope: list[int] = [prompts.lane_scope[tip] for tip in prompts.tip.tolist()]
        self._stored: list[int] = stored.tolist()
        self._closest: list[int] = closest.tolist()
        new_tokens = (self.original(*place) for place in enumerate(self.shared_tokens.tolist()))
        self._anchors = Anchors(new_tokens, self.shared_tokens, np.array(self.scope))
        self._passages = Passages()
        self._mend_all()
        if self._passages.settle():
            self._mend_all()

    def original(self, request: int, start: int = 0) -> Tokens:
        """Returns the tokens that a request leaves KV for."""
        return self.prompts.of(request, start, self._stored[request])

    def mended(self, request: int) -> Tokens:
        return self.tips[request].prefix(self._lengths[request])

    def _mend_all(self) -> None:
        self.edits: list[tuple[Edit, ...]] = []
        self.tips: list[Branch] = []
        self.matched: list[int] = []  # the tokens of each mended prompt that an earlier one has
        self._lengths: list[int] = []
        self._roots: dict[int, Branch] = collections.defaultdict(Branch)
        for request, earlier in enumerate(self._closest if len(self._anchors) else ()):
            self._mend(request, self._inherited(earlier, self.shared_tokens.item(request)))

    def _inherited(self, earlier: int, shared_tokens: int) -> tuple[Edit, ...]:
        """Returns the edits of an earlier request that lie well within the prefix shared with it."""
        edits = self.edits[earlier] if earlier >= 0 else ()
        while edits and edits[-1].end + min(edits[-1].difference.equal_tokens, SHORT_TOKENS) > shared_tokens:
            edits = edits[:-1]
        return edits

    def _mend(self, request: int, edits: tuple[Edit, ...]) -> None:
        original, root = self.original(request), self._roots[self.scope[request]]
        for _ in range(_MOST_NEW_EDITS):
            mended = original
            if edits:
                last = edits[-1]
                mended = np.concatenate([self.tips[last.earlier].prefix(last.mended_end), original[last.end :]])
            branch, matched = root.match(mended)
            kept, edits = edits, self._improved(request, original, edits, mended, branch, matched)
            if edits is kept:
                break
        self.edits.append(kept)
        self.tips.append(branch.add(mended, matched, request))
        self.matched.append(matched)
        self._lengths.append(len(mended))

    def _improved(
        self, request: int, original: Tokens, edits: tuple[Edit, ...], mended: Tokens, branch: Branch, matched: int
    ) -> tuple[Edit, ...]:
        """Returns edits with which a request matches further than with these, or else these."""
        reached = matched - (edits[-1].shift if edits else 0)
        doubtful = None
        for kept, edit in self._candidates(request, original, edits, mended, branch, reached):
            gain = edit.end + edit.difference.equal_tokens - reached
            if gain < SHORT_TOKENS // 2 or len(original) + edit.shift > _MOST_GROWTH * len(original):
                continue
            if not edit.difference.is_doubtful or self._passages.is_fixed(original[edit.end :]):
                return (*kept, edit)
            if reached - edit.start <= LONG_TOKENS:
                doubtful = edit
        if doubtful:
            self._passages.note(branch.at(matched - SHORT_TOKENS), original[doubtful.end :])
        return edits

    def _candidates(
        self, request: int, original: Tokens, edits: tuple[Edit, ...], mended: Tokens, branch: Branch, reached: int
    ) -> Iterator[tuple[tuple[Edit, ...], Edit]]:
        """Yields edits towards the requests that hold the unmatched tokens, each with the edits that stay before it."""
        partings: dict[int, tuple[tuple[Edit, ...], int, int, Parting]] = {}
        for anchor, first, latest in self._anchors.after(request, reached):
            for earlier in dict.fromkeys((branch.request, first, latest)):
                is_new = earlier not in partings
                if is_new and len(partings) == _MOST_COMPARED_REQUESTS:
                    continue
                if is_new:
                    theirs = self.tips[earlier].prefix(min(self._lengths[earlier], _MOST_GROWTH * len(original)))
                    kept, start, mended_start = unmended(edits, common_length(theirs, mended))
                    partings[earlier] = kept, start, mended_start, Parting(theirs[mended_start:], original[start:])
                kept, start, mended_start, parting = partings[earlier]
                if difference := (likeliest_difference if is_new else replacement)(parting, anchor - start):
                    end, mended_end = start + difference.later_tokens, mended_start + difference.earlier_tokens
                    yield kept, Edit(request, earlier, start, end, mended_start, mended_end, difference)


def unmended(edits: tuple[Edit, ...], mended_position: int) -> tuple[tuple[Edit, ...], int, int]:
    """Returns the edits before a place, its position in the original prompt, and that in the mended one.

    A place within an edit moves back to the edit's start.
    """
    while edits and edits[-1].mended_end > mended_position:
        mended_position, edits = min(mended_position, edits[-1].mended_start), edits[:-1]
    return edits, mended_position - (edits[-1].shift if edits else 0), mended_position
