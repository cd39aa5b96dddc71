"""A pool as a policy's `reclaim` sees it. Compiled."""

from typing import Any

from kvsim.cache.clock import Clock
from kvsim.cache.pool.idle import IdleRuns
from kvsim_policies.contract import Policy, PolicyError
from kvsim_policies.run import Candidates, Run
from kvsim_policies.support.direct import DirectEvictor


class Evictable:
    """What an evictor needs of its pool."""

    clock: Clock

    def evict(self, run: Run, lo: int, hi: int, expired: bool = False) -> None:
        raise NotImplementedError


class PoolEvictor(DirectEvictor):
    """Offers only what the contract's `Evictor` does, and checks each request."""

    def __init__(self, pool: Evictable, idle: IdleRuns, policy: Policy) -> None:
        self._pool = pool
        self._idle = idle
        self._policy = policy

    @property
    def now_s(self) -> float:
        return self._pool.clock.now_ns / 1e9

    @property
    def candidates(self) -> Candidates:
        return Candidates(self._idle.candidates())

    def lowest(self, queue: int = 0) -> Run | None:
        return self._idle.queue(queue).lowest()

    def rerank(self, run: Run, rank: Any, queue: int = 0) -> None:
        self._idle.rerank(run, rank, queue)

    def evict(self, run: Run, lo: Any, hi: Any) -> None:
        # NumPy's integers are no `int` to compiled code.
        self._evict(run, lo if isinstance(lo, int) else int(lo), hi if isinstance(hi, int) else int(hi))

    def _candidates(self) -> list[Run]:
        return self._idle.candidates()

    def _changes(self) -> int:
        return self._idle.changes

    def _newcomers(self) -> list[Run] | None:
        return self._idle.newcomers()

    def _forget_newcomers(self) -> None:
        self._idle.forget_newcomers()

    def _evict(self, run: Run, lo: int, hi: int) -> None:
        leaves_only = self._idle.leaves_only
        if not run.is_candidate:
            raise PolicyError(f"evicted {run}, which is not one of pool.candidates", self._policy)
        if not run.lo <= lo < hi <= run.hi or (leaves_only and hi != run.hi):
            rule = "a tail of it, or set leaves_only = False" if leaves_only else "a part of it"
            raise PolicyError(f"evicted blocks {lo} to {hi} of {run}; evict {rule}", self._policy)
        self._idle.changes += 1
        self._pool.evict(run, lo, hi)
