"""Derives what the calls of a conversation share, from their lengths and the server's cached counts alone."""

import dataclasses
from collections import Counter, defaultdict, deque
from collections.abc import Hashable

from kvsim_traces.reading.ledger import MISSING
from kvsim_traces.reading.rows import Name, Record, Time

_CALLS_TO_LOOK_BACK = 16


@dataclasses.dataclass(eq=False, kw_only=True)
class Call:
    """One request to a model, as a log of counts knows it."""

    time: Time | None
    prompt_tokens: int
    output_tokens: int | None
    cached_tokens: int | None
    """What the real server found in its cache. That was shared for certain, and more may have been."""
    conversation: Name | None
    scope: Hashable
    """Its model, adapter and salt. Calls of different scopes share nothing."""
    agent: Hashable = None
    """The subagent that made it. Each has a history of its own."""
    parent: "Call | None" = None
    """The call whose history it continues, where the log says. Otherwise that is its agent's last."""
    rewrites: int = 0
    """How often its history has been rewritten so far, as by compaction."""
    delay_ns: int = MISSING
    attributes: Record = dataclasses.field(default_factory=dict)
    place: tuple[int, int] = (0, 0)
    """Its file and its line."""


class History:
    """Is given the calls in time order, and tells for each how much of which earlier call it opens with."""

    def __init__(self, prefix_tokens: int, holds_answers: bool) -> None:
        self._prefix_tokens = prefix_tokens
        self._holds_answers = holds_answers
        self._recent: dict[Hashable, deque[Call]] = defaultdict(lambda: deque(maxlen=_CALLS_TO_LOOK_BACK))
        self._seen: set[Call] = set()
        self._longest: dict[Hashable, Call] = {}  # in each scope
        self.counts: Counter[str] = Counter()
        """How many calls `extended` an earlier prompt, `rewrote` it, or were the first and yet `started_warm`."""

    def known_tokens(self, call: Call) -> int:
        """Returns the tokens of a call that a later one can open with."""
        return call.prompt_tokens + (call.output_tokens or 0) * self._holds_answers

    def opening_of(self, call: Call) -> tuple[Call | None, int]:
        earlier = self._earlier(call)
        tokens = self._shared_tokens(call, earlier)
        longest = self._longest.setdefault(call.scope, call)
        common = min(self._prefix_tokens, call.prompt_tokens, longest.prompt_tokens)
        if call.prompt_tokens > longest.prompt_tokens:
            self._longest[call.scope] = call
        return (longest, common) if common > tokens and longest is not call else (earlier, tokens)

    def _earlier(self, call: Call) -> Call | None:
        if call.conversation in (None, ""):
            return None
        recent = self._recent[str(call.conversation), call.agent, call.scope]
        if call.parent is not None and call.parent in self._seen and call.parent.scope == call.scope:
            earlier: Call | None = call.parent
        else:
            earlier = _continued(call, recent) if recent else None
        recent.append(call)
        self._seen.add(call)
        return earlier

    def _shared_tokens(self, call: Call, earlier: Call | None) -> int:
        if earlier is None:
            self.counts["started_warm"] += bool(call.cached_tokens)
            return 0
        if call.rewrites == earlier.rewrites and call.prompt_tokens >= earlier.prompt_tokens:
            self.counts["extended"] += 1
            return earlier.prompt_tokens
        self.counts["rewrote"] += 1
        return min(call.cached_tokens or 0, call.prompt_tokens, self.known_tokens(earlier))


def _continued(call: Call, recent: deque[Call]) -> Call:
    """Returns the last call, unless the server found more than that one held: then it was a call on the side."""
    cached_tokens = call.cached_tokens or 0
    for earlier in reversed(recent):
        if earlier.prompt_tokens + (earlier.output_tokens or 0) >= cached_tokens:
            return earlier
    return max(reversed(recent), key=lambda earlier: earlier.prompt_tokens)
