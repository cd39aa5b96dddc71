"""Who used which prefix when, cached or not: the examples that the model learns from. Compiled.

Each release describes its path anew, as a few *pieces*: stretches of blocks that share a fate. A piece's row ends when
a later request reuses it, in whole or in part. Time is counted in releases, so no trace is too fast or too slow.
"""

from __future__ import annotations

import math
from collections import deque
from typing import Final

from kvsim_policies.run import Release, Run
from kvsim_policies.support.tree import Node, new_root
from kvsim_traces.blocks import Lane

FEATURES: Final = 17
COLUMNS: Final = FEATURES + 2  # a row is its start, its blocks, and the features


class Visit:
    """What one request showed of its conversation."""

    def __init__(self, request: int, prompt_tokens: int, output_tokens: int) -> None:
        self.request = request
        self.prompt_tokens = prompt_tokens
        self.output_tokens = output_tokens
        self.new_tokens = prompt_tokens
        self.turn = 0
        self.gap = 0
        self.mean_gap = 0.0  # of logarithms, as are the next two
        self.mean_output = math.log(1 + output_tokens)
        self.mean_new = 0.0
        self.forked = False

    def follow(self, earlier: Visit, gap: int) -> None:
        self.turn = earlier.turn + 1
        self.gap = gap
        self.mean_gap = math.log(gap) if earlier.turn == 0 else (earlier.mean_gap + math.log(gap)) / 2
        self.mean_output = (earlier.mean_output + self.mean_output) / 2
        new = math.log(1 + self.new_tokens)
        self.mean_new = new if earlier.turn == 0 else (earlier.mean_new + new) / 2


class Piece(Node):
    """`tick` is its last use, and `hits` counts its reuses."""

    def __init__(self, path: list[Lane], lo: int, hi: int, visit: Visit, now: int) -> None:
        super().__init__(path, lo, hi, now)
        self.visit = visit
        self.row = -1
        self.gap = 0  # between its last two uses
        self.is_answer = False
        self.lru_blocks = 0  # how many of its first blocks an LRU cache would hold


class Shadow:
    """What LRU would have hit, in the same room."""

    def __init__(self) -> None:
        self.hit_blocks = 0
        self._blocks = 0
        self._queue: deque[tuple[Piece, int]] = deque()

    def reuse(self, piece: Piece, end: int) -> None:
        hits = min(piece.lru_blocks, end - piece.lo)
        self.hit_blocks += hits
        self._blocks -= hits
        piece.lru_blocks -= hits

    def release(self, pieces: list[Piece], room: int) -> None:
        for piece in reversed(pieces):
            piece.lru_blocks = piece.hi - piece.lo
            self._blocks += piece.lru_blocks
            self._queue.append((piece, piece.tick))
        while self._queue:
            piece, tick = self._queue[0]
            if piece.tick == tick:
                evicted = min(piece.lru_blocks, max(self._blocks - room, 0))
                piece.lru_blocks -= evicted
                self._blocks -= evicted
                if piece.lru_blocks:
                    return
            self._queue.popleft()


class History:
    """Remembers the past uses of prefixes, cached or not, for the network to learn from."""

    def __init__(self, block_size: int, most_rows: int) -> None:
        self.now = 0
        self.rows = 0
        self.seen_blocks = 0
        self.lru = Shadow()
        self.new_rows: list[float] = []  # flat; the model drains these two lists
        self.endings: list[float] = []  # flat: a row, when it ended, and the share of it that was reused
        self._block_size = block_size
        self._most_rows = most_rows
        self._root = new_root()
        self._by_row: deque[Piece] = deque()
        self._latest: list[Piece] = []

    def record(self, release: Release) -> None:
        self.now += 1
        visit = Visit(release.request, release.prompt_tokens, release.output_tokens)
        pieces = self._reuse(release, visit)
        prompt_end = min(release.prompt_tokens // self._block_size, release.blocks)
        for end in (prompt_end, release.blocks):
            above: Node = pieces[-1] if pieces else self._root
            if above.hi < end:
                piece = Piece(release.path, above.hi, end, visit, self.now)
                piece.is_answer = end > prompt_end
                above.adopt(piece)
                pieces.append(piece)
        for index in range(len(pieces) - 1, -1, -1):  # so that children are forgotten before their parents
            self._describe(pieces[index], False)
        self._latest = pieces
        self.seen_blocks += release.blocks
        self.lru.release(pieces, release.free_blocks + release.blocks)

    def piece_of(self, run: Run) -> Piece | None:
        """The piece of the latest release that holds a run's last block."""
        for piece in self._latest:
            if run.hi <= piece.hi:
                return piece
        return None

    def _reuse(self, release: Release, visit: Visit) -> list[Piece]:
        """Ends the rows along a path, and returns its known pieces, joined wherever it has never branched."""
        pieces: list[Piece] = []
        node = self._root.child_on(release.path, release.blocks)
        earlier = visit
        while isinstance(node, Piece):
            piece, earlier = node, node.visit
            end = node.shared_end(release.path, release.blocks)
            again = earlier.request == visit.request  # a request that was preempted is no new user
            self.endings += [float(node.row), float(self.now), 0.0 if again else (end - node.lo) / (node.hi - node.lo)]
            self.lru.reuse(node, end)
            if end < node.hi:
                piece = Piece(release.path, node.lo, end, earlier, node.born)
                piece._hits, piece._tick = node.hits, node.tick
                node.split(piece)
                self._describe(node, True)
                visit.forked = True
            if pieces and len(pieces[-1].children) == 1:
                pieces.pop().merge_into(piece)
            piece._hits += int(not again)
            piece.gap = self.now - piece.tick
            piece._tick = self.now
            piece.visit = visit
            piece.is_answer = False
            pieces.append(piece)
            node = piece.child_on(release.path, release.blocks)
        if pieces:
            last = pieces[-1]
            visit.new_tokens = max(visit.prompt_tokens - last.hi * self._block_size, 0)
            # A request continues a conversation if it took most of one earlier prompt, and not a shared opening alone.
            if 2 * last.hi * self._block_size > earlier.prompt_tokens and len(last.children) < 8:
                visit.follow(earlier, last.gap)
        return pieces

    def _describe(self, piece: Piece, abandoned: bool) -> None:
        """Opens a row for a piece. The features are scaled to about 1."""
        visit = piece.visit
        self.new_rows += [
            float(self.now),
            float(piece.hi - piece.lo),
            float(abandoned),
            float(piece.is_answer),
            float(piece.hits == 0),
            _log(piece.hits, 0),
            _log(len(piece.children), 0),
            _log(piece.gap, 0) / 2,
            _log((piece.hi - piece.lo) * self._block_size, 8),
            float(visit.turn == 0),
            2 * _log(visit.turn, 0),
            float(visit.forked),
            _log(visit.gap, 6) if visit.turn else 0.0,
            (visit.mean_gap - 6) / 2 if visit.turn else 0.0,
            (visit.mean_new - 7) / 2 if visit.turn else 0.0,
            (visit.mean_output - 5) / 2,
            _log(visit.output_tokens, 5),
            _log(visit.prompt_tokens, 9),
            _log(visit.new_tokens, 8),
        ]
        piece.row = self.rows
        self.rows += 1
        self._by_row.append(piece)
        if self.rows > self._most_rows:
            oldest = self._by_row.popleft()
            if oldest.row == self.rows - self._most_rows - 1:
                oldest.detach()


def _log(value: int, centre: int) -> float:
    return (math.log(1 + value) - centre) / 2
