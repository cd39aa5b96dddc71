"""Which of a pool's idle runs may be evicted, and in what order. Compiled."""

from typing import Any, Final

from mypy_extensions import i64

from kvsim.cache.pool.heap import RunQueue, checked_rank
from kvsim_policies.contract import Policy, PolicyError, hook
from kvsim_policies.run import Run

_BEFORE_ALL_TICKS: Final = 1 << 50


class IdleRuns:
    """Keeps the candidates in the policy's queues.

    A candidate is an idle run that no other idle run continues, or any idle run if the policy is not `leaves_only`.
    """

    def __init__(self, policy: Policy) -> None:
        self.leaves_only = bool(policy.leaves_only)
        self.changes: i64 = 0  # to the candidates, so that a policy can tell that there were none
        self._policy = policy
        self._rank = hook(policy, "rank")
        goes_by_rank = hook(policy, "reclaim") is None
        self.is_lru = goes_by_rank and self._rank is None
        self._queues = [RunQueue(goes_by_rank) for _ in range(max(int(policy.queues), 1))]
        self._newcomers: list[Run] | None = None  # the latest candidates, once a policy has asked for them

    def add(self, run: Run) -> None:
        """Ranks a run that has just gone idle."""
        if self._rank is not None:
            run._key = checked_rank(self._rank(run), self._policy)
        if run._idle_children == 0 or not self.leaves_only:
            self._offer(run)

    def add_head(self, head: Run, tail: Run) -> None:
        """Takes in the front that was split off an idle run."""
        head._parent = tail._parent
        head._idle_children = 1
        tail._parent = head
        if not self.leaves_only:
            self._offer(head)

    def adopt(self, run: Run, parent: Run) -> None:
        """Makes an idle run the child of the run before it, which is then no leaf."""
        run._parent = parent
        parent._idle_children += 1
        if self.leaves_only and parent.is_candidate:
            self.queue(parent.queue).remove(parent)

    def remove(self, run: Run) -> None:
        """Forgets a run that is pinned again or gone. Its parent may become a candidate by that."""
        self.changes += 1
        if run.is_candidate:
            self.queue(run.queue).remove(run)
        parent = run._parent
        if parent is not None:
            run._parent = None
            parent._idle_children -= 1
            if parent._idle_children == 0 and parent.refs == 0 and not parent.is_candidate and parent.lo < parent.hi:
                self._offer(parent)

    def rerank(self, run: Run, rank: Any, queue: int) -> None:
        key, waits = checked_rank(rank, self._policy), run.is_candidate
        if waits:
            self.queue(run.queue).remove(run)
        run._key, run._queue = key, queue
        if waits:
            self.queue(queue).push(run)

    def demote(self, run: Run, tick: int) -> None:
        """Under plain LRU, puts a candidate before all that were not demoted earlier. Other policies decide alone."""
        if self.is_lru and self._policy.lifetime_s is None and run.is_candidate:
            self.queue(run.queue).remove(run)
            run._tick = tick - _BEFORE_ALL_TICKS
            self.queue(run.queue).push(run)

    def queue(self, number: int) -> RunQueue:
        if not 0 <= number < len(self._queues):
            raise PolicyError(f"used queue {number}, but `queues` is {len(self._queues)}", self._policy)
        return self._queues[number]

    def lowest(self) -> Run | None:
        """The candidate of lowest rank in the first queue that has any."""
        for queue in self._queues:
            if (run := queue.lowest()) is not None:
                return run
        return None

    def candidates(self) -> list[Run]:
        """All of them, in no order. Only a policy with its own `reclaim` may ask."""
        queues = self._queues
        return queues[0].heap.runs if len(queues) == 1 else [run for queue in queues for run in queue.heap.runs]

    def newcomers(self) -> list[Run] | None:
        """The candidates that have become such since `forget_newcomers`, or None if that is not known."""
        return None if self._newcomers is None else [run for run in self._newcomers if run.is_candidate]

    def forget_newcomers(self) -> None:
        for run in self._newcomers or []:
            run._is_newcomer = False
        self._newcomers = []

    def lose_track(self) -> None:
        """Makes a policy look at all the candidates again."""
        self.changes += 1
        self.forget_newcomers()
        self._newcomers = None

    def _offer(self, run: Run) -> None:
        self.changes += 1
        self.queue(run.queue).push(run)
        if self._newcomers is not None and not run._is_newcomer:
            run._is_newcomer = True
            self._newcomers.append(run)
