"""Counts the tokens that each cause costs, by mending causes from the front and matching all prompts again."""

import collections
from collections.abc import Iterator

import numpy as np

from kvsim_traces.breaks.causes import Cause
from kvsim_traces.breaks.mending import Edit, Mending
from kvsim_traces.breaks.tree import Branch
from kvsim_traces.columns import Column

_MOST_CAUSES_IN_A_PROMPT = 6  # each takes a pass over the trace


def count_recovery(causes: list[Cause], mending: Mending, prompt_tokens: Column, block_size: int) -> None:
    """Credits each cause with the hits that an unlimited cache gains once it is mended, besides those before it."""
    shared: list[int] = mending.shared_tokens.tolist()
    most: list[int] = (prompt_tokens - 1).tolist()  # the last token is always computed
    hit_blocks = [min(tokens, limit) // block_size for tokens, limit in zip(shared, most, strict=True)]
    cause_of: dict[Edit, Cause] = {}
    for depth in sorted({cause.depth for cause in causes})[:_MOST_CAUSES_IN_A_PROMPT]:
        cause_of |= {edit: cause for cause in causes if cause.depth == depth for edit in cause.edits}
        chosen = [tuple(edit for edit in edits if edit in cause_of) for edits in mending.edits]
        blamed: dict[Branch, Cause] = {}
        for request, (branch, matched, tip) in enumerate(_matches(mending, chosen)):
            # A request that needs no edit itself still gains from the mending of the one that it continues.
            own = (cause_of[edit] for edit in chosen[request] if cause_of[edit].depth == depth)
            if (cause := next(own, None) or blamed.get(branch)) is None:
                continue
            blamed[tip] = cause
            blocks = _equal_tokens(chosen[request], matched, shared[request], most[request]) // block_size
            if blocks > hit_blocks[request]:
                cause.requests += 1
                cause.recoverable_tokens += (blocks - hit_blocks[request]) * block_size
                hit_blocks[request] = blocks


def _matches(mending: Mending, chosen: list[tuple[Edit, ...]]) -> Iterator[tuple[Branch, int, Branch]]:
    """Yields, with only these edits made, each request's branch and length of match, and its tip."""
    if chosen == mending.edits:
        for tip, matched in zip(mending.tips, mending.matched, strict=True):
            yield tip.at(matched - 1), matched, tip
        return
    roots: dict[int, Branch] = collections.defaultdict(Branch)
    for request, edits in enumerate(chosen):
        tokens = mending.original(request)
        if edits:
            mended, parts, done = mending.mended(request), [], 0
            for edit in edits:
                parts += [tokens[done : edit.start], mended[edit.mended_start : edit.mended_end]]
                done = edit.end
            tokens = np.concatenate([*parts, tokens[done:]])
        branch, matched = roots[mending.scope[request]].match(tokens)
        yield branch, matched, branch.add(tokens, matched, request)


def _equal_tokens(edits: tuple[Edit, ...], matched: int, shared: int, most: int) -> int:
    """Returns how many of a request's own tokens a match covers. Those that truly differ can never be hits."""
    differing = 0
    for edit in edits:
        if matched < edit.start + edit.difference.earlier_tokens:
            matched = min(matched, edit.start)
            break
        matched += edit.difference.later_tokens - edit.difference.earlier_tokens
        if not edit.difference.is_reordering:
            differing += max(edit.end - max(edit.start, shared), 0)
    return min(matched, most) - differing
