"""Ties the cache's idle runs to the history's pieces, so that all can be scored in one go. Compiled."""

import math
from typing import Any, Final

from kvsim_policies.contract import PolicyError
from kvsim_policies.learned.history import History, Piece
from kvsim_policies.learned.recent import Recent, RecentRequests
from kvsim_policies.learned.shadow import Shadow
from kvsim_policies.request import RequestInfo
from kvsim_policies.run import Release, Run

_SPARED: Final = 1e30  # the rank of a run that has no score; among such runs the order is LRU
_PASSED_SHARE: Final = 0.1


class _Tie:
    """The `data` of a run from when it goes idle until it is hit. It has no piece until its request has ended."""

    def __init__(self, piece: Piece | None, tick: int) -> None:
        self.piece = piece
        self.tick = tick


class Ranking:
    """Hears all that the cache tells the policy, and passes it on to the history and the shadow."""

    def __init__(self, history: History, shadow: Shadow, block_size: int, most_requests: int) -> None:
        self.unscored_blocks = 0
        self._history = history
        self._shadow = shadow
        self._block_size = block_size
        self._requests = RecentRequests(most_requests)
        # Runs that have gone idle; some have been pinned or evicted since.
        self._idle: dict[Run, None] = {}
        self._unscored: dict[Run, None] = {}
        self._outgrown: dict[Run, None] = {}
        self._pending: list[tuple[Run, int]] = []  # each with its row's place among the latest `rows_to_score`

    def on_admit(self, request: RequestInfo) -> None:
        self._history.date_release()
        self._history.advance(request.time_s)
        is_first = self._requests.admit(request, self._history.now_s)
        self._shadow.admit(request.prompt_tokens // self._block_size, is_first)

    def on_hit(self, run: Run) -> None:
        if run.refs:
            self._shadow.hit(run, run.data is not None)
            run.data = None

    def on_release(self, release: Release) -> None:
        request = self._requests.get(release.request, self._history.now_s)
        self._history.record(release, request.admitted_s)
        request.pieces = self._history.latest
        self._shadow.start_batch()
        for run in request.left_behind:
            if run.request == release.request and run.data is not None:
                self._tie(run, request)
        request.left_behind = []
        if request.pieces:
            visit = request.pieces[-1].visit
            self._demote(visit.earlier_states, visit.earlier_request)
            visit.earlier_states = []

    def cut(self, run: Run) -> int:
        piece = _piece_of(run, self._history.latest) if run.kind == "full" else None
        return run.lo if piece is None else piece.lo

    def rank(self, run: Run) -> float:
        self._history.advance(run.time_s)
        self._history.date_release()
        tie: _Tie | None = run.data  # a lower tier also pins a run to copy it, which is no hit
        if tie is None or tie.tick != run.tick:
            self._shadow.go_idle(run, tie is not None)
        request = self._requests.get(run.request, self._history.now_s)
        if not request.pieces:
            request.left_behind.append(run)
        self._idle[run] = None
        self._tie(run, request)
        return _SPARED

    def on_split(self, head: Run, tail: Run) -> None:
        self._idle[head] = self._unscored[head] = None

    def rows_to_score(self, everything: bool) -> list[int]:
        """The rows that describe the idle runs, or only those without a score; each once."""
        runs = [run for run in (self._idle if everything else self._unscored) if run.refs == 0 and run.lo < run.hi]
        if everything:
            self._idle = dict.fromkeys(runs)
        self._unscored, self.unscored_blocks = {}, 0
        self._pending = []
        places: dict[int, int] = {}
        oldest_tick = self._shadow.oldest_tick
        for run in runs:
            tie: _Tie = run.data
            if tie.piece is not None or run.tick <= oldest_tick:  # without a piece it is spared as long as under LRU
                self._pending.append((run, places.setdefault(-1 if tie.piece is None else tie.piece.row, len(places))))
        return list(places)

    def rerank(self, pool: Any, worths: list[float], caution: float) -> None:
        """Ranks by the logarithm of worth, plus `caution` times the share of its stay that LRU would yet give a run."""
        rerank, oldest, newest = pool.rerank, self._shadow.oldest_tick, self._shadow.newest_tick
        for run, place in self._pending:
            share_left = max(run.tick - oldest, 0) / max(newest - oldest, 1)
            rerank(run, math.log(worths[place] * _share(run) + 1e-12) + caution * share_left, 0)

    def rank_as_lru(self, pool: Any) -> None:
        for run, _ in self._pending:
            pool.rerank(run, _SPARED, 0)

    def evict(self, pool: Any, blocks: int) -> None:
        self._shadow.evict(blocks)
        if self._outgrown:
            for outgrown in self._outgrown:
                if outgrown.is_candidate and outgrown not in self._idle:
                    pool.rerank(outgrown, -_SPARED, 0)
            self._outgrown = {}
        while blocks:
            run: Run | None = pool.lowest(0)
            if run is None:
                raise PolicyError("no candidate is left to evict")
            lo = max(run.lo, run.hi - blocks)
            blocks -= run.hi - lo
            pool.evict(run, lo, run.hi)

    def _tie(self, run: Run, request: Recent) -> None:
        piece = _piece_of(run, request.pieces)
        run.data = _Tie(piece, run.tick)
        if piece is not None:
            self._unscored[run] = None
            self.unscored_blocks += run.hi - run.lo
            if run.kind != "full" and piece.visit.request == run.request:
                piece.visit.states.append(run)

    def _demote(self, states: list[Run], request: int) -> None:
        """What the turn before resumed from goes first, unless others used it too. vLLM's LRU does so with states."""
        for run in states:
            if run.is_candidate and run.hits == 1 and run.request == request:
                if run.kind == "state":
                    self._shadow.demote(run)
                self._idle.pop(run, None)
                self._unscored.pop(run, None)
                self._outgrown[run] = None


def _piece_of(run: Run, pieces: list[Piece]) -> Piece | None:
    """The piece of a release that holds a run's last block."""
    for piece in pieces:
        if run.hi <= piece.hi:
            return piece
    return pieces[-1] if pieces else None


def _share(run: Run) -> float:
    """How much of its piece's worth a run has. A window or state has little once its conversation has passed it."""
    tie: _Tie = run.data
    piece = tie.piece
    if piece is None or run.kind == "full":
        return 1.0
    was_resumed = run.hits == 1 and piece.visit.turn > 0 and run.hi < piece.visit.prompt_blocks - 1
    return _PASSED_SHARE if was_resumed or piece.above is None else 1.0
