"""A trace as seen at one block size, in the plain objects that the compiled core reads. Compiled."""

from __future__ import annotations

from typing import Final

from mypy_extensions import i64

from kvsim_base.compiled import keep_docstring, keep_final
from kvsim_base.interrupts import heed_ctrl_c


class Lane:
    """The blocks from `first` on that one request was the first to bring. A block is named (lane, position)."""

    def __init__(self, id: int, parent: Lane | None, first: int, kind: str = "full") -> None:
        self.id: Final = id  # negative for a lane that is private to one request's answer
        self.parent: Final = parent
        self.first: Final = first
        self.kind: Final = kind  # of the layers whose blocks lie on it

    def path(self) -> list[Lane]:
        """The lanes that lead to this one, root first. Each holds the path's blocks up to the next one's first."""
        path: list[Lane] = []
        lane: Lane | None = self
        while lane is not None:
            path.append(lane)
            lane = lane.parent
        path.reverse()
        return path


keep_docstring(Lane)
keep_final(Lane)


class Request:
    """One row of a trace. Its blocks lie on the path of lanes that ends at `tip`."""

    def __init__(
        self, index: int, arrival_ns: int, prompt_tokens: int, output_tokens: int, answer_recurs: bool, tip: Lane
    ) -> None:
        self.index = index
        self.arrival_ns = arrival_ns
        self.prompt_tokens = prompt_tokens
        self.output_tokens = output_tokens
        # The tokens that leave KV for others. The last token of an answer never gets any.
        self.reusable_tokens = prompt_tokens + (max(output_tokens - 1, 0) if answer_recurs else 0)
        self.tip = tip


class BlockedTrace:
    """A trace's requests and lanes, with the lanes' starts rounded to blocks of one size."""

    def __init__(
        self,
        block_size: int,
        arrival_ns: list[int],
        prompt_tokens: list[int],
        output_tokens: list[int],
        tips: list[int],
        lane_parent: list[int],
        lane_start: list[int],
        answers_recur: bool,
        lookahead_tokens: int = 0,
    ) -> None:
        self.block_size = block_size
        self.lookahead_tokens: i64 = lookahead_tokens  # a block's name also covers this many tokens after it
        self.answers_recur = answers_recur
        lanes: list[Lane] = []
        for index, parent_index in enumerate(lane_parent):
            if index % 1024 == 0:
                heed_ctrl_c()
            first = self._first_block(lane_start[index])
            parent = lanes[parent_index] if parent_index >= 0 else None
            if parent is not None and parent.first == first:
                parent = parent.parent  # too short to own a block on this path
            lanes.append(Lane(index, parent, first))
        self.lane_count = len(lanes)
        self.requests = [
            Request(index, arrival_ns[index], prompt_tokens[index], output_tokens[index], answers_recur, lanes[tip])
            for index, tip in enumerate(tips)
        ]

    def path_with_answer(self, request: Request) -> list[Lane]:
        """A request's lanes. An answer that no later prompt holds gets a new one of its own."""
        path = request.tip.path()
        if not self.answers_recur:
            path.append(Lane(-1 - request.index, path[-1], self._first_block(request.prompt_tokens)))
        return path

    def _first_block(self, start_token: int) -> int:
        """A block belongs to the lane of the last token that its name covers."""
        return max(start_token - self.lookahead_tokens, 0) // self.block_size

    def unlimited_hits(self) -> list[int]:
        """Hit tokens of each request when requests run one at a time and nothing is ever evicted."""
        size = self.block_size
        stored = [0] * self.lane_count  # where each lane's stored blocks end
        hits: list[int] = []
        for request in self.requests:
            if request.index % 1024 == 0:
                heed_ctrl_c()
            end = request.reusable_tokens // size
            found = 0
            lane: Lane | None = request.tip
            while lane is not None and found == 0:
                if lane.first < end:
                    found = min(stored[lane.id], end)
                    stored[lane.id] = max(stored[lane.id], end)
                    end = lane.first
                lane = lane.parent
            hits.append(min(found, (request.prompt_tokens - 1) // size) * size)
        return hits


def segment_end(path: list[Lane], index: int, limit: int) -> int:
    """Where `path[index]` stops holding the path's blocks, or `limit` if that is sooner."""
    return min(path[index + 1].first, limit) if index + 1 < len(path) else limit


def index_at(path: list[Lane], position: int) -> int:
    """Which lane of a path holds the block at a position."""
    lo: i64 = 0
    hi: i64 = len(path) - 1
    while lo < hi:
        middle = (lo + hi + 1) >> 1
        if path[middle].first <= position:
            lo = middle
        else:
            hi = middle - 1
    return lo
