"""A server's requests, as a policy may know them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kvsim_policies.request import RequestFacts, RequestInfo, RequestLookup
from kvsim_traces.blocks import Lane, Request

INDEXES = 1 << 18
"""Requests are numbered up to here and then from 0 again, which also bounds whatever a policy keeps by index."""
_NO_LANE = Lane(-1, None, 0)
_NOBODY = Request(-1, 0, 0, 0, False, _NO_LANE)


@dataclass(eq=False)
class LiveRequest:
    """A request from its arrival until the cache has heard of its end."""

    info: RequestInfo
    hashes: Sequence[Hashable]
    """Those of its full blocks. The server appends to this list as the answer grows."""
    path: list[Lane] = field(default_factory=list)
    named_blocks: int = 0
    """How many of its blocks lie on `path`."""
    answer_lane: Lane | None = None


class RequestTable:
    """The columns that a trace has for all of its requests, as a ring that holds the latest."""

    def __init__(self, indexes: int = INDEXES) -> None:
        self._indexes = indexes
        self._next_index = 0
        self._requests: list[Request] = []
        self._stop_reasons: list[str | None] = []
        self._facts = RequestFacts([], {})
        self.lookup = RequestLookup(self._requests, self._facts, self._stop_reasons, None)

    def add(self, now_ns: int, prompt_tokens: int, conversation: int, attributes: Mapping[str, Any]) -> RequestInfo:
        index, columns = self._free_index(), self._facts.attributes
        for name in attributes.keys() - columns.keys():
            columns[name] = [None] * len(self._requests)
        request = Request(index, now_ns, prompt_tokens, 0, False, _NO_LANE)
        place = slice(index, index + 1)  # just past the end of a column, this appends
        self._requests[place] = [request]
        self._stop_reasons[place] = [None]
        self._facts.conversations[place] = [conversation]
        for name, column in columns.items():
            column[place] = [attributes.get(name)]
        return RequestInfo(request, now_ns, self._facts)

    def set_stop_reason(self, index: int, stop_reason: str | None) -> None:
        self._stop_reasons[index] = stop_reason

    def remove(self, index: int) -> None:
        self._requests[index] = _NOBODY

    def _free_index(self) -> int:
        for _ in range(self._indexes):
            index, self._next_index = self._next_index, (self._next_index + 1) % self._indexes
            if index == len(self._requests) or self._requests[index] is _NOBODY:
                return index
        raise OverflowError(f"more than {self._indexes:,} requests are unfinished")
