"""vLLM's store threshold. Compiled."""

from collections import OrderedDict
from typing import Final

from kvsim_policies.support.spans import Span

_TRACKED_CHUNKS: Final = 64_000


class StoreThreshold:
    """Counts the requests that have offered each of the chunks that were offered last."""

    def __init__(self, least_requests: int) -> None:
        self._least_requests = least_requests
        self._counts: OrderedDict[int, int] = OrderedDict()  # least recently offered first

    def count(self, offered: list[Span], first_time: list[Span]) -> None:
        """Takes in an offer, of which the request has not offered the chunks in `first_time` before."""
        counts, unknown = self._counts, []
        for name in _names(first_time):
            if name in counts:
                counts[name] += 1
        names = _names(offered)
        for name in names:
            if name in counts:
                counts.move_to_end(name)
            else:
                unknown.append(name)
        room = _TRACKED_CHUNKS - (len(names) - len(unknown))  # an offer never displaces its own chunks
        for name in unknown[:room]:
            if len(counts) == _TRACKED_CHUNKS:
                counts.popitem(last=False)
            counts[name] = 1

    def reached(self, spans: list[Span]) -> list[Span]:
        """The parts of these spans that enough requests have offered."""
        parts: list[Span] = []
        for span in spans:
            for position in range(span.lo, span.hi):
                if self._counts.get(_name(span, position), 0) < self._least_requests:
                    continue
                if parts and parts[-1].lane is span.lane and parts[-1].hi == position:
                    parts[-1].hi += 1
                else:
                    parts.append(Span(span.lane, position, position + 1))
        return parts


def _names(spans: list[Span]) -> list[int]:
    return [_name(span, position) for span in spans for position in range(span.lo, span.hi)]


def _name(span: Span, position: int) -> int:
    return span.lane.id * 4_294_967_311 + position  # an odd factor, as a dict goes by the lowest bits
