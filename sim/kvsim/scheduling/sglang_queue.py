"""How SGLang orders its waiting requests before a prefill. Compiled."""

from typing import Final

from kvsim.cache.radix import ServingRadixCache
from kvsim.scheduling.job import Job
from kvsim.scheduling.queue import WaitingQueue
from kvsim_traces.blocks import Lane, index_at, segment_end

_LONG_QUEUE: Final = 128  # the most requests that walk the tree in one round
_REFRESH_ROUNDS: Final = 32
_SHORT_PREFIX_TOKENS: Final = 32
_WINDOW: Final = 64
_WINDOW_ROUNDS: Final = 32
_LONG_PREFIX_TOKENS: Final = 4096


class SglangQueue:
    """Keeps the order of a `WaitingQueue`. Under LRU it now and then refreshes the prefixes that requests wait for."""

    def __init__(self, waiting: WaitingQueue, cache: ServingRadixCache, refreshes: bool) -> None:
        self.waiting = waiting
        self.jobs = waiting.jobs
        self._cache = cache
        self._refreshes = refreshes
        self._rounds = 0

    def order(self) -> int:
        """Readies the queue for a round of admissions. Returns how many from its front may be admitted."""
        self.waiting.reorder()
        self._refresh_from(0)
        return len(self.jobs)

    def pop(self) -> None:
        """The first request was admitted."""
        self.jobs.popleft()

    def _refresh_from(self, first: int) -> None:
        """The request that is next in line walks last, so its prefix lasts longest."""
        if self._refreshes and first < len(self.jobs):
            if self._rounds % _REFRESH_ROUNDS == 0:
                for place in range(min(first + _LONG_QUEUE, len(self.jobs)) - 1, first - 1, -1):
                    self._cache.refresh(self.jobs[place])
            self._rounds += 1


class LpmQueue(SglangQueue):
    """Longest prefix match first.

    A long queue is served as it stands, unless that would lose much that its first requests share. Then those form a
    window, which is sorted and admitted to its end before anyone behind it.
    """

    def __init__(self, cache: ServingRadixCache, refreshes: bool) -> None:
        super().__init__(WaitingQueue(), cache, refreshes)
        self._window = 0
        self._long_rounds = 0

    def order(self) -> int:
        count = len(self.jobs)
        if self._window == 0 and count > _LONG_QUEUE:
            if self._long_rounds % _WINDOW_ROUNDS == 0 and self._is_worth_a_window():
                self._window = _WINDOW
            self._long_rounds += 1
        if self._window:
            count = self._window
            self._refresh_from(count)
        elif count > _LONG_QUEUE:
            return super().order()
        self._sort_front(count)
        return count

    def pop(self) -> None:
        super().pop()
        self._window = max(self._window - 1, 0)

    def _sort_front(self, count: int) -> None:
        """Of requests that start alike and hit next to nothing, all but the first go last, to hit what it stores."""
        block = self._cache.blocks_for(_SHORT_PREFIX_TOKENS) - 1
        starts: set[Lane] = set()
        ranked: list[tuple[int, int, Job]] = []
        for place in range(count):
            job = self.jobs.popleft()
            match_tokens = self._cache.refresh(job)
            rank = -min(match_tokens, int(job.tokens) - 1)
            if match_tokens <= _SHORT_PREFIX_TOKENS <= job.tokens:
                start = job.path()[index_at(job.path(), block)]
                if start in starts:
                    rank = 1
                starts.add(start)
            ranked.append((rank, place, job))
        self.jobs.extendleft([entry[2] for entry in sorted(ranked, reverse=True)])

    def _is_worth_a_window(self) -> bool:
        """Whether the long prefixes that would be evicted between two of their uses add up to 1.5 caches."""
        jobs, size = [self.jobs[place] for place in range(_WINDOW)], self._cache.block_size
        capacity_tokens = self._cache.capacity_blocks * size
        shared = [[_shared_tokens(job, earlier, size) for earlier in jobs[:place]] for place, job in enumerate(jobs)]
        lost_tokens = 0
        for place in range(_WINDOW):
            users = [earlier for earlier in range(place) if shared[place][earlier] >= _LONG_PREFIX_TOKENS]
            if not users:
                continue
            last, prefix_tokens = users[-1], shared[place][users[-1]]
            between_tokens = kept_tokens = 0  # what the requests in between bring, and how much of that is the prefix
            for other in range(last + 1, place):
                between_tokens += int(jobs[other].tokens) - max([0, *shared[other][last + 1 :]])
                kept_tokens = max(kept_tokens, min(shared[other][last], prefix_tokens))
            if between_tokens + prefix_tokens - kept_tokens > capacity_tokens:
                lost_tokens += prefix_tokens
        return 2 * lost_tokens >= 3 * capacity_tokens


def _shared_tokens(one: Job, other: Job, block_size: int) -> int:
    """The length of two requests' common prefix, to the block."""
    ours, theirs = one.path(), other.path()
    limit = int(min(one.tokens, other.tokens)) // block_size
    index = blocks = 0
    while index < min(len(ours), len(theirs)) and ours[index] is theirs[index]:
        blocks = min(segment_end(ours, index, limit), segment_end(theirs, index, limit))
        index += 1
    return blocks * block_size
