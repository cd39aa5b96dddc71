"""A bounded set of prefixes, kept as stretches of lanes so that the cost follows requests and not blocks. Compiled."""

from collections import OrderedDict

from kvsim_traces.blocks import Lane, segment_end


class _Stretch:
    """The blocks of a lane, from `lo` up to `hi`, that one prompt was the last to use."""

    def __init__(self, lane: Lane, hi: int) -> None:
        self.lane = lane
        self.lo = lane.first
        self.hi = hi


class PrefixLru:
    """Forgets the least recently added blocks, and of one prompt the last first. So what it holds has no gaps."""

    def __init__(self, capacity_blocks: int) -> None:
        self._spare_blocks = capacity_blocks
        self._by_lane: dict[Lane, list[_Stretch]] = {}  # the deepest first, which is also the oldest
        self._by_age: OrderedDict[_Stretch, None] = OrderedDict()

    def matched_blocks(self, path: list[Lane], limit: int) -> int:
        """How many of a path's first blocks it holds, up to a limit."""
        for index in range(len(path)):
            lane, end = path[index], segment_end(path, index, limit)
            stretches = self._by_lane.get(lane)
            held = stretches[0].hi if stretches else lane.first
            if held < end:
                return held
        return limit

    def add(self, path: list[Lane], blocks: int) -> None:
        """Adds or renews a path's first blocks."""
        for index in range(len(path) - 1, -1, -1):
            end = segment_end(path, index, blocks)
            if end > path[index].first:
                self._renew(_Stretch(path[index], end))
        while self._spare_blocks < 0:
            self._shorten_oldest()

    def _renew(self, new: _Stretch) -> None:
        stretches = self._by_lane.setdefault(new.lane, [])
        self._spare_blocks -= max(new.hi - (stretches[0].hi if stretches else new.lo), 0)
        while stretches and stretches[-1].hi <= new.hi:
            del self._by_age[stretches.pop()]
        if stretches:
            stretches[-1].lo = new.hi
        stretches.append(new)
        self._by_age[new] = None

    def _shorten_oldest(self) -> None:
        oldest = next(iter(self._by_age))
        blocks = min(oldest.hi - oldest.lo, -self._spare_blocks)
        oldest.hi -= blocks
        self._spare_blocks += blocks
        if oldest.hi == oldest.lo:
            del self._by_age[oldest]
            stretches = self._by_lane[oldest.lane]
            stretches.pop(0)
            if not stretches:
                del self._by_lane[oldest.lane]
