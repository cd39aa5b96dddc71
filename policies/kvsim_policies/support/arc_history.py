"""The ghost lists of vLLM's ARC and the target that they move, exact to the block. Compiled."""

from collections import OrderedDict

from kvsim_policies.support.spans import Span, flip
from kvsim_traces.blocks import Lane


class _Ghost:
    """What is left of blocks that joined a list together. The deepest of them is the oldest."""

    def __init__(self, span: Span, queue: int) -> None:
        self.lane = span.lane
        self.bounds = [span.lo, span.hi]
        self.queue = queue


class _Match:
    """Blocks that were found in a ghost."""

    def __init__(self, ghost: _Ghost, lo: int, hi: int) -> None:
        self.ghost = ghost
        self.lo = lo
        self.hi = hi


class ArcHistory:
    """The blocks that were evicted from each of two queues. A miss on one of them argues for a longer queue."""

    def __init__(self, capacity_blocks: int) -> None:
        self.target = 0.0  # for the length of queue 0
        self._capacity_blocks = capacity_blocks
        self._sizes = [0, 0]
        self._by_age: list[OrderedDict[_Ghost, None]] = [OrderedDict(), OrderedDict()]
        self._by_lane: dict[Lane, list[_Ghost]] = {}

    def remember(self, span: Span, queue: int) -> None:
        """Makes these blocks the newest of a queue's ghosts."""
        self.forget(span)
        ghost = _Ghost(span, queue)
        self._sizes[queue] += span.hi - span.lo
        self._by_age[queue][ghost] = None
        self._by_lane.setdefault(span.lane, []).append(ghost)

    def forget(self, span: Span) -> None:
        for match in self._matches(span):
            self._remove(match.ghost, match.lo, match.hi)

    def adapt(self, span: Span) -> None:
        """Moves the target for each of these missing blocks that is a ghost, from tail to head."""
        for match in self._matches(span):
            queue = match.ghost.queue
            stride = max(1.0, self._sizes[1 - queue] / self._sizes[queue])
            self._move_target(-stride if queue else stride, match.hi - match.lo)
            self.remember(Span(span.lane, match.lo, match.hi), queue)

    def trim(self) -> None:
        """Forgets the oldest ghosts of a list that is longer than the cache."""
        for queue in range(2):
            while (excess := self._sizes[queue] - self._capacity_blocks) > 0:
                ghost = next(iter(self._by_age[queue]))
                hi = ghost.bounds[-1]
                self._remove(ghost, max(ghost.bounds[-2], hi - excess), hi)

    def _move_target(self, stride: float, times: int) -> None:
        target, most = self.target, float(self._capacity_blocks)
        for _ in range(times):  # a product would round differently from vLLM's sum
            target += stride
            if not 0.0 < target < most:
                break
        self.target = min(max(target, 0.0), most)

    def _matches(self, span: Span) -> list[_Match]:
        """Deepest first."""
        matches: list[_Match] = []
        for ghost in self._by_lane.get(span.lane, []):
            bounds = ghost.bounds
            for index in range(0, len(bounds), 2):
                if bounds[index] < span.hi and bounds[index + 1] > span.lo:
                    matches.append(_Match(ghost, max(bounds[index], span.lo), min(bounds[index + 1], span.hi)))
        if len(matches) > 1:
            matches.sort(key=_depth, reverse=True)
        return matches

    def _remove(self, ghost: _Ghost, lo: int, hi: int) -> None:
        self._sizes[ghost.queue] -= hi - lo
        flip(ghost.bounds, lo, hi)
        if not ghost.bounds:
            del self._by_age[ghost.queue][ghost]
            of_lane = self._by_lane[ghost.lane]
            of_lane.remove(ghost)
            if not of_lane:
                del self._by_lane[ghost.lane]


def _depth(match: _Match) -> int:
    return match.lo
