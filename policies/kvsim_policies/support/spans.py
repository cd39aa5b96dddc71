"""Sets of blocks, kept as ranges so that their cost does not grow with their length. Compiled."""

from mypy_extensions import i64, mypyc_attr

from kvsim_traces.blocks import Lane, index_at, segment_end


@mypyc_attr(acyclic=True, free_list_len=1)
class Span:
    """The blocks of one lane from `lo` up to `hi`."""

    def __init__(self, lane: Lane, lo: int, hi: int) -> None:
        self.lane = lane
        self.lo = lo
        self.hi = hi


def spans_of(path: list[Lane], lo: int, hi: int) -> list[Span]:
    """A path's blocks between two positions, head first."""
    spans: list[Span] = []
    index = index_at(path, lo)
    while lo < hi:
        end = segment_end(path, index, hi)
        if end > lo:
            spans.append(Span(path[index], lo, end))
            lo = end
        index += 1
    return spans


def length_of(spans: list[Span]) -> int:
    length = 0
    for span in spans:
        length += span.hi - span.lo
    return length


class SpanSet:
    """A set of blocks."""

    def __init__(self) -> None:
        self._bounds: dict[Lane, list[int]] = {}  # ascending: where a range starts, where it ends, and so on

    def spans(self) -> list[Span]:
        spans: list[Span] = []
        for lane, bounds in self._bounds.items():
            for index in range(0, len(bounds), 2):
                spans.append(Span(lane, bounds[index], bounds[index + 1]))
        return spans

    def lacking(self, spans: list[Span]) -> list[Span]:
        """The parts of these spans that are not in the set, in their order."""
        parts: list[Span] = []
        for span in spans:
            bounds = self._bounds.get(span.lane)
            if bounds is None:
                parts.append(span)
                continue
            lo = span.lo
            for index in range(0, len(bounds), 2):
                if bounds[index] < span.hi and bounds[index + 1] > lo:
                    if bounds[index] > lo:
                        parts.append(Span(span.lane, lo, bounds[index]))
                    lo = bounds[index + 1]
            if lo < span.hi:
                parts.append(Span(span.lane, lo, span.hi))
        return parts

    def add(self, spans: list[Span]) -> list[Span]:
        """Returns the parts that were not in the set before."""
        parts = self.lacking(spans)
        for part in parts:
            bounds = self._bounds.get(part.lane)
            if bounds is None:
                self._bounds[part.lane] = [part.lo, part.hi]
            else:
                flip(bounds, part.lo, part.hi)
        return parts


def flip(bounds: list[int], lo: int, hi: int) -> None:
    """Adds a range that lies wholly outside these ranges, or removes one that lies wholly inside one of them."""
    _toggle(bounds, lo)
    _toggle(bounds, hi)


def _toggle(bounds: list[int], position: int) -> None:
    slot: i64 = len(bounds)
    while slot > 0 and bounds[slot - 1] > position:
        slot -= 1
    if slot > 0 and bounds[slot - 1] == position:
        bounds.pop(slot - 1)
    else:
        bounds.insert(slot, position)
