"""A prefix tree of token arrays, for counting what prompts would share if they were other than they are."""

import numpy as np

from kvsim_traces.prompts import Tokens

_FIRST_LOOK_TOKENS = 2048


def common_length(one: Tokens, other: Tokens) -> int:
    """Returns how many tokens two arrays have in common at their start."""
    most = min(len(one), len(other))
    start, end = 0, min(most, _FIRST_LOOK_TOKENS)
    while start < most:
        differs = one[start:end] != other[start:end]
        if differs[first := int(differs.argmax())]:
            return start + first
        start, end = end, min(most, 4 * end)
    return most


class Branch:
    """The tokens from `start` on. Like a lane it may be left anywhere, but it grows when a prompt continues it."""

    __slots__ = ("children", "parent", "request", "start", "tokens")

    def __init__(self, parent: "Branch | None" = None, start: int = 0) -> None:
        self.parent = parent
        self.start = start
        self.tokens: Tokens = np.empty(0, np.int32)
        self.request = -1  # one that holds all of them
        self.children: dict[tuple[int, int], Branch] = {}  # by position and token

    def match(self, tokens: Tokens) -> tuple["Branch", int]:
        """Returns the branch at or below this one on which a prompt's longest known prefix ends, and its length."""
        branch = self
        while True:
            length = branch.start + common_length(branch.tokens, tokens[branch.start :])
            child = branch.children.get((length, tokens.item(length))) if length < len(tokens) else None
            if child is None:
                return branch, length
            branch = child

    def add(self, tokens: Tokens, matched: int, request: int) -> "Branch":
        """Enters a prompt whose match ends on this branch, and returns the branch of its last token."""
        if matched == len(tokens):
            return self
        branch = self
        if matched < self.start + len(self.tokens):
            branch = self.children[matched, tokens.item(matched)] = Branch(self, matched)
        branch.tokens, branch.request = tokens[branch.start :].copy(), request
        return branch

    def prefix(self, length: int) -> Tokens:
        """Returns the first tokens on the way to this branch and along it."""
        parts = []
        branch: Branch | None = self
        while branch is not None:
            if branch.start <= length:
                parts.append(branch.tokens[: length - branch.start])
                length = branch.start
            branch = branch.parent
        return parts[0] if len(parts) == 1 else np.concatenate(parts[::-1])

    def at(self, position: int) -> "Branch":
        """Returns the branch on the way to this one that holds a position."""
        branch = self
        while branch.parent is not None and branch.start > position:
            branch = branch.parent
        return branch
