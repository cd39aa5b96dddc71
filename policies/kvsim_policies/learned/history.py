"""Who used which prefix when, cached or not: the examples that the model learns from. Compiled.

Each release describes its path anew, as a few *pieces*: stretches of blocks that share a fate. A piece's row ends when
a later request reuses it, in whole or in part.
"""

from __future__ import annotations

from collections import deque
from typing import Final

from kvsim_policies.learned.features import NO_PAUSE, Labels, Opening, Visit, log_count, log_seconds
from kvsim_policies.run import Release
from kvsim_policies.support.tree import Node, new_root
from kvsim_traces.blocks import Lane

NUMBERS: Final = 32
COLUMNS: Final = 2 + NUMBERS + 3  # a row is its blocks, its expected pause, the numeric features and the labels
_RELEASE_S: Final = 0.01  # each release also moves the clock, so that it runs on a trace without times


class Piece(Node):
    """`hits` counts its reuses, and `visit` is its latest."""

    def __init__(self, path: list[Lane], lo: int, hi: int, visit: Visit) -> None:
        super().__init__(path, lo, hi, 0)
        self.visit = visit
        self.row = -1
        self.gap_s = 0.0  # between its last two uses
        self.is_answer = False
        self.opening = Opening()  # of the conversations that begin at its end


class History:
    """Remembers the past uses of prefixes, cached or not, for the network to learn from."""

    def __init__(self, block_size: int, most_rows: int) -> None:
        self.releases = 0
        self.rows = 0
        self.latest: list[Piece] = []  # the pieces of the latest release
        # The model drains these three lists.
        self.new_rows: list[float] = []  # flat
        self.new_starts_s: list[float] = []
        self.endings: list[float] = []  # flat: a row, when it ended, and the share of it that was reused
        self._time_s = 0.0
        self._undated_rows = 0
        self._labels = Labels()
        self._block_size = block_size
        self._most_rows = most_rows
        self._root = new_root()
        self._by_row: deque[Piece] = deque()

    @property
    def now_s(self) -> float:
        return self._time_s + self.releases * _RELEASE_S

    def advance(self, time_s: float) -> None:
        self._time_s = max(self._time_s, time_s)

    def date_release(self) -> None:
        """Gives the latest release the present time, if it has none: only the runs that then go idle tell it."""
        if self._undated_rows:
            self.new_starts_s += [self.now_s] * self._undated_rows
            self._undated_rows = 0
            self.latest[-1].visit.end_s = self.now_s

    def record(self, release: Release, start_s: float) -> None:
        """Adds a request that was admitted at `start_s`."""
        self.date_release()
        self.releases += 1
        visit = Visit(release, start_s, self._block_size)
        pieces, abandoned = self._reuse(release, visit)
        visit.describe(release, self._labels)
        prompt_end = min(visit.prompt_blocks, release.blocks)
        for end in (prompt_end, release.blocks):
            above: Node = pieces[-1] if pieces else self._root
            if above.hi < end:
                piece = Piece(release.path, above.hi, end, visit)
                piece.is_answer = end > prompt_end
                above.adopt(piece)
                pieces.append(piece)
        if abandoned is not None:
            self._describe(abandoned, True)
        for index in range(len(pieces) - 1, -1, -1):  # so that children are forgotten before their parents
            self._describe(pieces[index], False)
        self.latest = pieces

    def _reuse(self, release: Release, visit: Visit) -> tuple[list[Piece], Piece | None]:
        """Ends the rows along a path. Returns its known pieces, joined where it never branched, and what it left."""
        pieces: list[Piece] = []
        abandoned: Piece | None = None
        node = self._root.child_on(release.path, release.blocks)
        earlier = visit
        while isinstance(node, Piece):
            piece, earlier = node, node.visit
            end = node.shared_end(release.path, release.blocks)
            # A request that was preempted is no new user.
            again = earlier.request == visit.request and earlier.arrival_s == visit.arrival_s
            self.endings += [float(node.row), visit.start_s, 0.0 if again else (end - node.lo) / (node.hi - node.lo)]
            if end < node.hi:
                piece = Piece(release.path, node.lo, end, earlier)
                piece._hits = node.hits
                node.split(piece)
                abandoned, visit.forked = node, True
            if pieces and len(pieces[-1].children) == 1:
                pieces.pop().merge_into(piece)
            piece._hits += int(not again)
            piece.gap_s = visit.start_s - earlier.end_s
            piece.visit = visit
            piece.is_answer = False
            pieces.append(piece)
            node = piece.child_on(release.path, release.blocks)
        if pieces:
            last = pieces[-1]
            visit.new_tokens = max(visit.prompt_tokens - last.hi * self._block_size, 0)
            # A request continues a conversation if it took most of one earlier prompt, and not a shared opening alone.
            if 2 * last.hi * self._block_size > earlier.prompt_tokens and len(last.children) < 8:
                visit.follow(earlier)
            else:
                visit.opening = last.opening
        return pieces, abandoned

    def _describe(self, piece: Piece, abandoned: bool) -> None:
        """Opens a row for a piece."""
        self.new_rows += [
            float(piece.hi - piece.lo),
            NO_PAUSE if abandoned else piece.visit.expected_pause_s,
            float(abandoned),
            float(piece.is_answer),
            float(piece.hits == 0),
            log_count(piece.hits, 0),
            log_count(len(piece.children), 0),
            (log_seconds(piece.gap_s) - 3) / 3 if piece.hits else 0.0,
            log_count((piece.hi - piece.lo) * self._block_size, 8),
            float(piece.hits > piece.visit.turn),
        ]
        self.new_rows += piece.visit.features
        piece.row = self.rows
        self.rows += 1
        self._undated_rows += 1
        self._by_row.append(piece)
        if self.rows > self._most_rows:
            oldest = self._by_row.popleft()
            if oldest.row == self.rows - self._most_rows - 1:
                oldest.detach()
