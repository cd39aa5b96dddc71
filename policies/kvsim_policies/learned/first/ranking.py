"""Ties the cache's idle runs to the history's pieces, so that all can be scored in one go. Compiled."""

from typing import Any, Final

from kvsim_policies.learned.first.history import History, Piece
from kvsim_policies.run import Run

_UNSCORED: Final = 1e30  # a run is safe until it has been scored; among such runs the order is LRU


class Ranking:
    def __init__(self, history: History) -> None:
        self.hit_blocks = 0
        self._history = history
        # Runs that have gone idle; some have been pinned or evicted since.
        self._scored: dict[Run, None] = {}
        self._unscored: dict[Run, None] = {}
        self._pending: list[tuple[Run, int]] = []  # each with its row's place among the latest `rows_to_score`

    def cut(self, run: Run) -> int:
        piece = self._history.piece_of(run)
        return run.lo if piece is None else piece.lo

    def rank(self, run: Run) -> float:
        run.data = self._history.piece_of(run)
        self._unscored[run] = None
        return _UNSCORED

    def on_hit(self, run: Run) -> None:
        self.hit_blocks += run.hi - run.lo

    def on_split(self, head: Run, tail: Run) -> None:
        self._unscored[head] = None

    def rows_to_score(self, everything: bool) -> list[int]:
        """The rows that describe the idle runs, or only those without a score; each once."""
        if everything:
            self._unscored.update(self._scored)
            self._scored = {}
        places: dict[int, int] = {}
        self._pending = []
        for run in self._unscored:
            if run.refs == 0 and run.lo < run.hi:
                piece = run.data
                self._pending.append(
                    (run, places.setdefault(piece.row if isinstance(piece, Piece) else -1, len(places)))
                )
                self._scored[run] = None
        self._unscored = {}
        return list(places)

    def rerank(self, pool: Any, worths: list[float]) -> None:
        rerank = pool.rerank
        for run, place in self._pending:
            rerank(run, worths[place], 0)
