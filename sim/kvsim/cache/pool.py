"""vLLM's block pool, kept as runs of blocks so that the cost follows requests and not blocks. Compiled.

A block is empty, held without a name (a partial block, or an answer in progress), or part of a run: pinned by
sequences, or idle. Empty and idle blocks are both free, and empty ones are always used first.
"""

from typing import Any

from kvsim.cache.heap import RunQueue, checked_rank
from kvsim.cache.index import Cursor, RunIndex
from kvsim.cache.states import States
from kvsim_policies.contract import OfflinePolicy, Policy, PolicyError, hook
from kvsim_policies.run import Release, Run
from kvsim_policies.support.future import Future
from kvsim_traces.blocks import Lane, segment_end


class BlockTable:
    """One sequence's blocks: pinned runs from `lo` up to `named`, then nameless blocks up to `end`."""

    def __init__(self, request: int, path: list[Lane], prompt_tokens: int, lo: int = 0) -> None:
        self.request = request
        self.path = path
        self.prompt_tokens = prompt_tokens
        self.output_tokens = 0  # set before a release, for the policy
        self.runs: list[Run] = []
        self.lo = lo
        self.named = lo
        self.end = lo


class BlockPool:
    def __init__(self, capacity: int, policy: Policy, states: States | None = None) -> None:
        self.states = states
        self.capacity = capacity
        self.empty = capacity
        self.free = capacity
        self.now_ns = 0  # the owner keeps the two clocks current
        self.step = 0
        self.matched_idle = 0  # how many blocks of the latest `match` were idle
        self.records_evictions = False
        self.evicted: list[Run] = []  # for write-back, which empties the list
        self.index = RunIndex()
        self._queues = [RunQueue(hook(policy, "reclaim") is None) for _ in range(max(int(policy.queues), 1))]
        self._cursor = Cursor()
        self._tick = 0

        self.caches = bool(policy.caches)
        self._leaves_only = bool(policy.leaves_only)
        self._rank = hook(policy, "rank")
        self._cut = hook(policy, "cut")
        self._keep = hook(policy, "keep")
        self._reclaim = hook(policy, "reclaim")
        self._on_store = hook(policy, "on_store")
        self._on_hit = hook(policy, "on_hit")
        self._on_release = hook(policy, "on_release")
        self._lifetime_ns = -1 if policy.lifetime_s is None else round(min(policy.lifetime_s, 1e9) * 1e9)
        self._on_split = hook(policy, "on_split")
        self._on_evict = hook(policy, "on_evict")
        self._future: Future | None = policy.future if isinstance(policy, OfflinePolicy) else None
        stateless = self._reclaim is None and self._on_evict is None
        self.batches = stateless if policy.batches is None else bool(policy.batches)

    # What the engine calls.

    def match(self, path: list[Lane], lo: int, hi: int) -> int:
        """Where the cached blocks from `lo` on end, `hi` at the latest. It is no use, so recency stays as it is."""
        return self._walk(path, lo, hi, None)

    def pin(self, hold: BlockTable, hi: int) -> None:
        """Extends a hold over the blocks that `match` finds."""
        hold.named = hold.end = self._walk(hold.path, hold.named, hi, hold)
        if self._future is not None:
            self._future.admitted = max(self._future.admitted, hold.request)

    def grow(self, hold: BlockTable, end: int) -> None:
        """Extends a hold with nameless blocks. The caller has seen that enough are free."""
        blocks = end - hold.end
        if blocks > self.empty:
            self.expire(self.now_ns)
        if blocks > self.empty:
            self._make_room(blocks - self.empty)
        self.empty -= blocks
        self.free -= blocks
        hold.end = end

    def name(self, hold: BlockTable, hi: int) -> None:
        """Makes a hold's blocks up to `hi` findable."""
        if hi <= hold.named or not self.caches:
            return
        self._tick += 1
        path = hold.path
        for index in range(len(path)):
            end = segment_end(path, index, hi)
            if end > hold.named:
                run = Run(path[index], hold.named, end, self._tick)
                run.refs = 1
                run.step = self.step
                if self.index.add(run):
                    run.is_copy = self.index.has_original(run)
                hold.runs.append(run)
                hold.named = end
                if self._on_store is not None:
                    self._on_store(run)

    def release(self, hold: BlockTable) -> None:
        """Lets go of all of a hold's blocks, last first."""
        if self._on_release is not None:
            self._on_release(
                Release(hold.request, hold.path, hold.named, hold.prompt_tokens, hold.output_tokens, self.free)
            )
        self.unpin(hold, True)

    def split_off(self, hold: BlockTable, at: int) -> BlockTable:
        """Moves a hold's blocks before `at` into a hold of their own."""
        front = BlockTable(hold.request, hold.path, hold.prompt_tokens, hold.lo)
        front.named, front.end = min(hold.named, at), at
        kept: list[Run] = []
        while hold.runs:
            run = hold.runs.pop()
            if run.lo < at < run.hi:
                self._split(run, at)
            (kept if run.lo >= at else front.runs).append(run)
            if run.head is not None and run.lo > (hold.runs[-1].hi if hold.runs else hold.lo):
                hold.runs.append(run.head)
        front.runs.reverse()
        hold.runs = kept[::-1]
        hold.lo, hold.named = at, max(hold.named, at)
        return front

    def unpin(self, hold: BlockTable, keep: bool) -> None:
        """Lets go of blocks without ending a request. Without `keep`, those that nobody else pins are emptied."""
        self.empty += hold.end - hold.named
        self.free += hold.end - hold.named
        self._tick += 1
        runs = hold.runs
        index = len(runs) - 1
        child: Run | None = None  # the run after this one, if it has just gone idle
        while index >= 0:
            run = runs[index]
            run.deepest = max(run.deepest, hold.named)
            run.refs -= 1
            if child is not None:
                child.parent = run
                run.idle_children += 1
            child = None
            if run.refs == 0:
                self._cut_before_idle(run)
            # A run that was split while pinned stands for its former front too.
            head = run.head
            if head is not None and run.lo > (runs[index - 1].hi if index else hold.lo):
                runs[index] = head
            else:
                index -= 1
            if run.refs == 0 and self._go_idle(run, hold.request, keep):
                child = run
        runs.clear()
        hold.named = hold.end = hold.lo

    def expire(self, now_ns: int) -> None:
        """Frees what has outlived the policy's `lifetime_s`."""
        if self._lifetime_ns >= 0:
            while (old := self.lowest(0)) is not None and old.time_ns + self._lifetime_ns <= now_ns:
                self._forget(old, old.lo, old.hi)

    # What a policy's `reclaim` calls.

    @property
    def now_s(self) -> float:
        return self.now_ns / 1e9

    @property
    def candidates(self) -> list[Run]:
        if len(self._queues) == 1:
            return self._queues[0].heap.runs
        return [run for queue in self._queues for run in queue.heap.runs]

    def lowest(self, queue: int = 0) -> Run | None:
        return self._queue(queue).lowest()

    def rerank(self, run: Run, rank: Any, queue: int = 0) -> None:
        key, waits = checked_rank(rank), run.slot >= 0
        if waits:
            self._queue(run.queue).remove(run)
        run.key, run.queue = key, queue
        if waits:
            self._queue(queue).push(run)

    def evict(self, run: Run, lo: Any, hi: Any) -> None:
        # NumPy's integers are no `int` to compiled code.
        self._evict_checked(run, lo if isinstance(lo, int) else int(lo), hi if isinstance(hi, int) else int(hi))

    def _evict_checked(self, run: Run, lo: int, hi: int) -> None:
        if run.slot < 0:
            raise PolicyError(f"evicted {run}, which is not one of pool.candidates")
        if not run.lo <= lo < hi <= run.hi or (self._leaves_only and hi != run.hi):
            rule = "a tail of it, or set leaves_only = False" if self._leaves_only else "a part of it"
            raise PolicyError(f"evicted blocks {lo} to {hi} of {run}; evict {rule}")
        self._evict(run, lo, hi)

    # The mechanics.

    def _queue(self, queue: int) -> RunQueue:
        if not 0 <= queue < len(self._queues):
            raise PolicyError(f"used queue {queue}, but `queues` is {len(self._queues)}")
        return self._queues[queue]

    def _walk(self, path: list[Lane], position: int, limit: int, hold: BlockTable | None) -> int:
        self.expire(self.now_ns)
        cursor = self._cursor
        self.matched_idle = 0
        for index in range(len(path)):
            end = segment_end(path, index, limit)
            if end <= position:
                continue
            runs = self.index.lanes.get(path[index])
            if runs is None:
                break
            cursor.slot = 0
            while position < end:
                run = cursor.find(runs, position, end)
                if run is None:
                    return position
                if hold is not None:
                    hold.runs.append(self._pin(run, position, cursor.stop))
                elif run.refs == 0:
                    self.matched_idle += cursor.stop - position
                position = cursor.stop
        return position

    def _pin(self, run: Run, lo: int, hi: int) -> Run:
        if run.lo < lo:
            self._split(run, lo)
        if hi < run.hi:
            run = self._split(run, hi)
        if run.refs == 0:
            self.free -= hi - lo
            self._unlink(run)
        run.refs += 1
        run.hits += 1
        run.step = self.step
        if self._on_hit is not None:
            self._on_hit(run)
        return run

    def _split(self, run: Run, at: int) -> Run:
        """Returns the head. The old object stays the tail, and so keeps its children and its place in the heap."""
        head = Run(run.lane, run.lo, at, run.born)
        head.inherit(run)
        self.index.move_start(run, at)
        self.index.add(head)
        if run.refs:
            head.head = run.head
            run.head = head
        else:
            head.parent = run.parent
            head.idle_children = 1
            run.parent = head
            if not self._leaves_only:
                self._queue(head.queue).push(head)
        if self._on_split is not None:
            self._on_split(head, run)
        return head

    def _cut_before_idle(self, run: Run) -> None:
        if self._cut is not None:
            at = int(self._cut(run))
            if run.lo < at < run.hi:
                run.refs = 1  # the head stays pinned until its own turn
                self._split(run, at)
                run.refs = 0

    def _go_idle(self, run: Run, request: int, keep: bool) -> bool:
        """Whether the run stays cached."""
        self.free += run.hi - run.lo
        run.head = None
        run.tick = self._tick
        run.time_ns = self.now_ns
        run.request = request
        if not keep or (self._keep is not None and not self._keep(run)):
            self._evict(run, run.lo, run.hi)
            return False
        if self._rank is not None:
            run.key = checked_rank(self._rank(run))
        if run.idle_children == 0 or not self._leaves_only:
            self._queue(run.queue).push(run)
        return True

    def _unlink(self, run: Run) -> None:
        """Takes a run that stops being idle out of the heap and out of its parent's count."""
        if run.slot >= 0:
            self._queue(run.queue).remove(run)
        parent = run.parent
        if parent is not None:
            run.parent = None
            parent.idle_children -= 1
            if parent.idle_children == 0 and parent.refs == 0 and parent.slot < 0 and parent.lo < parent.hi:
                self._queue(parent.queue).push(parent)

    def _make_room(self, blocks: int) -> None:
        goal = self.empty + blocks
        if self._reclaim is None:
            for queue in self._queues:
                while self.empty < goal and (run := queue.lowest()) is not None:
                    self._evict(run, max(run.lo, run.hi - (goal - self.empty)), run.hi)
            return
        self._reclaim(self, blocks)
        if self.empty != goal:
            raise PolicyError(f"reclaim was asked for {blocks} blocks and freed {blocks + self.empty - goal}")

    def _evict(self, run: Run, lo: int, hi: int) -> None:
        if self.records_evictions and run.lane.id >= 0:  # nobody can ask for a private answer
            self.evicted.append(Run(run.lane, lo, hi, 0))
            self.evicted[-1].request = run.request
        self._forget(run, lo, hi)

    def _forget(self, run: Run, lo: int, hi: int) -> None:
        if run.lo < lo and hi < run.hi:
            run = self._split(run, hi)
        if self._on_evict is not None:
            self._on_evict(run, lo, hi)
        if self.states is not None and not run.is_copy:
            self.states.forget(run.lane, lo, hi)
        self.empty += hi - lo
        if run.lo < lo:
            run.hi = lo
        elif hi < run.hi:
            self.index.move_start(run, hi)
        else:
            self.index.remove(run)
            self._unlink(run)
            run.hi = run.lo
