"""The requests that wait for admission, in the orders that vLLM offers. Compiled."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

from kvsim.cache.clock import Clock
from kvsim.cache.interface import PrefixCache
from kvsim.cache.paged import PagedCache
from kvsim.scheduling.errors import QueueOrderError
from kvsim.scheduling.job import Job
from kvsim_base.compiled import keep_docstring
from kvsim_policies.request import RequestFacts, RequestInfo


class QueuedRequest(RequestInfo):
    """A waiting request: a `RequestInfo`, with `time_s`, `prompt_tokens`, `priority`, `tenant` and the rest.

    waited_s       The time since it arrived.
    was_preempted  Whether it has run before.
    cached_tokens  What its prompt would hit now, in any tier. Asking does not count as a use.
    """

    def __init__(self, job: Job, facts: RequestFacts, cache: PrefixCache, now_ns: int) -> None:
        super().__init__(job.request, job.arrival_ns, facts)
        self._job = job
        self._cache = cache
        self._now_ns = now_ns

    @property
    def waited_s(self) -> float:
        return (self._now_ns - self._time_ns) / 1e9

    @property
    def was_preempted(self) -> bool:
        return self._job.was_admitted

    @property
    def cached_tokens(self) -> int:
        return self._cache.cached_tokens(self._request, self._job.path())


keep_docstring(QueuedRequest)


class WaitingQueue:
    """First come, first served. Other orders override what they do differently."""

    def __init__(self) -> None:
        self.jobs: deque[Job] = deque()  # a scheduler admits from the front

    def add(self, job: Job) -> None:
        self.jobs.append(job)

    def add_preempted(self, job: Job) -> None:
        self.jobs.appendleft(job)

    def reorder(self) -> None:
        """Called before a step's admissions."""

    def sort(self, jobs: list[Job]) -> None:
        """Gives this queue's order to requests that are listed as they left it."""

    def victim(self, running: list[Job]) -> Job:
        """The request to preempt when blocks run out. `running` is in order of latest admission."""
        return running[-1]

    def is_steady(self) -> bool:
        """Whether `reorder` will change nothing until a request arrives. If not, there is no decode jump."""
        return True

    def newcomer_may_lead(self) -> bool:
        """Whether a request that arrives now could overtake those that wait. If so, it ends a decode jump."""
        return False


class AdmissionWindow(WaitingQueue):
    """vLLM's cache-aware admission: while the pool is full enough, the first few are sorted by their hits."""

    def __init__(self, cache: PagedCache, window: int, threshold: float) -> None:
        super().__init__()
        self._cache = cache
        self._window = window
        self._threshold = threshold

    def reorder(self) -> None:
        jobs, pool = self.jobs, self._cache.pool
        if len(jobs) < 2 or 1.0 - pool.free_blocks / pool.capacity_blocks < self._threshold:
            return
        places = [place for place in range(min(self._window, len(jobs))) if not jobs[place].was_admitted]
        ranked = sorted([(-int(self._cache.look_up(jobs[place])), place, jobs[place]) for place in places])
        for place, entry in zip(places, ranked, strict=True):
            jobs[place] = entry[2]

    def is_steady(self) -> bool:
        return len(self.jobs) < 2

    def newcomer_may_lead(self) -> bool:
        return True


class RankedQueue(WaitingQueue):
    """Sorted by what a `QueueOrder` says, and then by arrival. A preempted request takes its place like any other."""

    def __init__(
        self, rank: Callable[..., Any], window: int, facts: RequestFacts, cache: PrefixCache, clock: Clock
    ) -> None:
        super().__init__()
        self._rank = rank
        self._window = window
        self._facts = facts
        self._cache = cache
        self._clock = clock

    def add(self, job: Job) -> None:
        self._set_rank(job)
        jobs = self.jobs
        lo, hi = 0, len(jobs)
        while lo < hi:
            middle = hi - 1 if hi == len(jobs) else (lo + hi) >> 1  # most belong at the back
            if _key(jobs[middle]) < _key(job):
                lo = middle + 1
            else:
                hi = middle
        jobs.insert(lo, job)

    def add_preempted(self, job: Job) -> None:
        self.add(job)

    def reorder(self) -> None:
        for job in [self.jobs.popleft() for _ in range(min(self._window, len(self.jobs)))]:
            self.add(job)

    def sort(self, jobs: list[Job]) -> None:
        jobs.sort(key=_key)

    def victim(self, running: list[Job]) -> Job:
        victim = running[0]
        for job in running:
            if job.rank > victim.rank or (job.rank == victim.rank and job.arrival_ns > victim.arrival_ns):
                victim = job
        return victim

    def is_steady(self) -> bool:
        return self._window == 0 or not self.jobs

    def newcomer_may_lead(self) -> bool:
        return True

    def _set_rank(self, job: Job) -> None:
        rank = self._rank(QueuedRequest(job, self._facts, self._cache, self._clock.now_ns))
        if not hasattr(rank, "__float__") or math.isnan(float(rank)):
            raise QueueOrderError(f"rank returned {rank!r}; it must return one number")
        job.rank = float(rank)


def _key(job: Job) -> tuple[float, int, int]:
    return job.rank, job.arrival_ns, job.request.index
