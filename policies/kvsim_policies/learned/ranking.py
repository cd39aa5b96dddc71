"""Ties the cache's idle runs to the history's pieces, so that all can be scored in one go. Compiled."""

import math
from typing import Any, Final

from kvsim_policies.contract import PolicyError
from kvsim_policies.learned.features import Visit
from kvsim_policies.learned.history import History, Piece
from kvsim_policies.learned.shadow import Shadow
from kvsim_policies.request import RequestInfo
from kvsim_policies.run import Release, Run

_SPARED: Final = 1e30  # the rank of a run that has no score; among such runs the order is LRU
_MOST_RUNNING: Final = 4096
_PASSED_SHARE: Final = 0.1


class Ranking:
    """Hears all that the cache tells the policy."""

    def __init__(self, history: History, shadow: Shadow, block_size: int) -> None:
        self.unscored_blocks = 0
        self._history = history
        self._shadow = shadow
        self._block_size = block_size
        self._admitted_s: dict[int, float] = {}  # of the latest requests
        self._left_behind: dict[int, list[Run]] = {}  # the windows and states that running requests have let go
        self._releasing = -1  # the request whose runs are going idle
        self._sliding = -1  # the running request that last left some behind
        self._outgrown: dict[Run, None] = {}
        # Runs that have gone idle; some have been pinned or evicted since.
        self._idle: dict[Run, None] = {}
        self._unscored: dict[Run, None] = {}
        self._pending: list[tuple[Run, int]] = []  # each with its row's place among the latest `rows_to_score`

    def on_admit(self, request: RequestInfo) -> None:
        self._history.date_release()
        self._history.advance(request.time_s)
        self._releasing = -1
        self._shadow.admit(request.prompt_tokens // self._block_size, request.index not in self._admitted_s)
        self._admitted_s[request.index] = self._history.now_s
        if len(self._admitted_s) > 2 * _MOST_RUNNING:
            self._admitted_s = dict(list(self._admitted_s.items())[_MOST_RUNNING:])

    def on_release(self, release: Release) -> None:
        self._history.record(release, self._admitted_s.get(release.request, self._history.now_s))
        self._releasing = release.request
        self._shadow.start_batch()
        for run in self._left_behind.pop(release.request, []):
            if run.request == release.request:
                self._tie(run)
                self._unscored[run] = None
        if self._history.latest:
            self._demote_outgrown(self._history.latest[-1].visit)

    def cut(self, run: Run) -> int:
        piece = self._piece_of(run) if run.kind == "full" else None
        return run.lo if piece is None else piece.lo

    def rank(self, run: Run) -> float:
        self._history.advance(run.time_s)
        self._history.date_release()
        self._shadow.go_idle(run)
        if run.kind == "full" or run.request == self._releasing:
            self._tie(run)
        else:
            if run.request != self._sliding:
                self._shadow.start_batch()
            self._sliding = run.request
            run.data = None
            self._left_behind.setdefault(run.request, []).append(run)
        self._idle[run] = self._unscored[run] = None
        return _SPARED

    def on_split(self, head: Run, tail: Run) -> None:
        self._idle[head] = self._unscored[head] = None

    def rows_to_score(self, everything: bool) -> list[int]:
        """The rows that describe the idle runs, or only those without a score; each once."""
        runs = [run for run in (self._idle if everything else self._unscored) if run.refs == 0 and run.lo < run.hi]
        if everything:
            self._idle = dict.fromkeys(runs)
        self._unscored, self.unscored_blocks = {}, 0
        places: dict[int, int] = {}
        self._pending = []
        for run in runs:
            piece: Piece | None = run.data
            if piece is not None:
                self._pending.append((run, places.setdefault(piece.row, len(places))))
        return list(places)

    def rerank(self, pool: Any, worths: list[float], caution: float) -> None:
        """Ranks by the logarithm of worth, plus `caution` for the share of its time that LRU would yet give a run."""
        rerank, oldest, newest = pool.rerank, self._shadow.oldest_tick, self._shadow.newest_tick
        for run, place in self._pending:
            share_left = max(run.tick - oldest, 0) / max(newest - oldest, 1)
            rerank(run, math.log(worths[place] * _share(run) + 1e-12) + caution * share_left, 0)

    def rank_as_lru(self, pool: Any) -> None:
        for run, _ in self._pending:
            pool.rerank(run, _SPARED, 0)

    def evict(self, pool: Any, blocks: int) -> None:
        self._shadow.evict(blocks)
        self._sliding = -1
        if self._outgrown:
            for outgrown in self._outgrown:
                if outgrown.is_candidate:
                    pool.rerank(outgrown, -_SPARED, 0)
            self._outgrown = {}
        while blocks:
            run: Run | None = pool.lowest(0)
            if run is None:
                raise PolicyError("no candidate is left to evict")
            lo = max(run.lo, run.hi - blocks)
            blocks -= run.hi - lo
            pool.evict(run, lo, run.hi)

    def _demote_outgrown(self, visit: Visit) -> None:
        """What the turn before resumed from goes first, unless others used it too. So it does under vLLM's LRU."""
        for run in visit.earlier_states:
            if run.is_candidate and run.hits == 1 and run.request == visit.earlier_request:
                if run.kind == "state":
                    self._shadow.demote(run)
                self._idle.pop(run, None)
                self._unscored.pop(run, None)
                self._outgrown[run] = None
        visit.earlier_states = []

    def _tie(self, run: Run) -> None:
        run.data = piece = self._piece_of(run)
        self.unscored_blocks += run.hi - run.lo
        if piece is not None and run.kind != "full":
            piece.visit.states.append(run)

    def _piece_of(self, run: Run) -> Piece | None:
        """The piece of the latest release that holds a run's last block."""
        for piece in self._history.latest:
            if run.hi <= piece.hi:
                return piece
        return self._history.latest[-1] if self._history.latest else None


def _share(run: Run) -> float:
    """How much of its piece's worth a run has. A window or state has little once its conversation has passed it."""
    if run.kind == "full":
        return 1.0
    piece: Piece = run.data
    was_resumed = run.hits == 1 and piece.visit.turn > 0 and run.hi < piece.visit.prompt_blocks - 1
    return _PASSED_SHARE if was_resumed or piece.above is None else 1.0
