"""vLLM's block pool, kept as runs of blocks so that the cost follows requests and not blocks. Compiled."""

from __future__ import annotations

from mypy_extensions import i64

from kvsim.cache.clock import Clock
from kvsim.cache.pool.evictor import Evictable, PoolEvictor
from kvsim.cache.pool.idle import IdleRuns
from kvsim.cache.pool.index import Cursor, RunIndex
from kvsim.cache.pool.table import BlockTable
from kvsim.cache.watch import NOBODY, EvictionWatch
from kvsim_policies.contract import Policy, PolicyError, hook
from kvsim_policies.request import RequestListener
from kvsim_policies.run import Release, Run
from kvsim_traces.blocks import Lane, segment_end


class EvictionListener:
    """Hears of the blocks that leave a pool."""

    def evicted(self, run: Run, lo: int, hi: int, expired: bool) -> None:
        """A run's blocks from `lo` up to `hi` are about to be emptied, because of their age if `expired`."""


class BlockPool(Evictable):
    """Counts a fixed number of blocks, and asks a policy which to evict when too few are empty.

    A block is empty, or held by a sequence and not yet cached, or part of a run. A run is pinned by sequences, or idle.
    Empty and idle blocks are both free, and empty ones are always used first.
    """

    def __init__(self, capacity_blocks: int, policy: Policy, clock: Clock, requests: RequestListener) -> None:
        self.capacity_blocks = capacity_blocks
        self.empty_blocks = capacity_blocks
        self.free_blocks = capacity_blocks
        self.clock = clock
        self.step = 0  # the engine's steps so far, which the pool's owner counts
        self.requests = requests  # the owner tells it of arrivals and admissions, for the policy
        self.evictions = EvictionListener()
        self.watch = EvictionWatch()
        self._taker = NOBODY  # the request for which room is being made
        self.index = RunIndex()
        self._idle = IdleRuns(policy)
        self._cursor = Cursor()
        self._tick = 0

        self.caches = bool(policy.caches)
        self._policy = policy
        self._lifetime_ns = -1 if policy.lifetime_s is None else round(min(policy.lifetime_s, 1e9) * 1e9)
        self._cut = hook(policy, "cut")
        self._keep = hook(policy, "keep")
        self._reclaim = hook(policy, "reclaim")
        self._on_store = hook(policy, "on_store")
        self._on_hit = hook(policy, "on_hit")
        self._on_release = hook(policy, "on_release")
        self._on_split = hook(policy, "on_split")
        self._on_evict = hook(policy, "on_evict")
        stateless = self._reclaim is None and self._on_evict is None
        self.batches = stateless if policy.batches is None else bool(policy.batches)

    def cached_end(self, path: list[Lane], lo: int, hi: int) -> int:
        """Where a path stops being cached, between two positions. Asking does not count as a use of the blocks."""
        return self._walk(path, lo, hi, None, False)

    def last_cached_end(self, path: list[Lane], limit: int) -> int:
        """Where the last cached block of a path before a limit ends, whatever gaps come before it. 0 if none is."""
        self.expire()
        return self.index.last_end(path, limit)

    def look_up(self, table: BlockTable, hi: int) -> int:
        """Where `pin` would leave a table's end. It counts the idle blocks before that in `table.idle_hits`."""
        table.idle_hits = 0
        return self._walk(table.path, table.cached, hi, table, False)

    def pin(self, table: BlockTable, hi: int) -> None:
        """Extends a table over the cached blocks that continue it, up to `hi` at most."""
        table.cached = table.end = self._walk(table.path, table.cached, hi, table, True)

    def grow(self, table: BlockTable, end: int) -> None:
        """Extends a table with blocks that are not cached yet. The caller has seen that enough are free."""
        self.take(end - table.end, table.request)
        table.end = end

    def take(self, blocks: int, request: int) -> None:
        """Hands a request empty blocks, evicting if need be."""
        if blocks > self.empty_blocks:
            self.expire()
        if blocks > self.empty_blocks:
            self._make_room(blocks - self.empty_blocks, request)
        self.empty_blocks -= blocks
        self.free_blocks -= blocks

    def give_back(self, blocks: int) -> None:
        """Takes back blocks that were never cached."""
        self.empty_blocks += blocks
        self.free_blocks += blocks

    def cache_blocks(self, table: BlockTable, hi: int) -> None:
        """Makes a table's blocks up to `hi` findable."""
        if hi <= table.cached or not self.caches:
            return
        self._tick += 1
        path = table.path
        for index in range(len(path)):
            end = segment_end(path, index, hi)
            if end > table.cached:
                run = Run(path[index], table.cached, end, self._tick)
                run._refs = 1
                run._step = self.step
                if self.index.add(run):
                    run._is_copy = self.index.has_original(run)
                table.runs.append(run)
                table.cached = end
                if self._on_store is not None:
                    self._on_store(run)

    def release(self, table: BlockTable) -> None:
        """Lets go of all of a table's blocks, last first."""
        self.announce_release(table)
        self.unpin(table, True)

    def announce_release(self, table: BlockTable) -> None:
        if self._on_release is not None:
            path = table.path.copy()  # the policy may do with it as it likes
            request, prompt_tokens, output_tokens = table.request, table.prompt_tokens, table.output_tokens
            lookup = self.requests.lookup
            self._on_release(
                Release(request, path, table.cached, prompt_tokens, output_tokens, self.free_blocks, lookup)
            )

    def split_off(self, table: BlockTable, at: int) -> BlockTable:
        """Moves a table's blocks before `at` into a table of their own."""
        front = BlockTable(table.request, table.path, table.prompt_tokens, table.lo)
        front.cached, front.end = min(table.cached, at), at
        kept: list[Run] = []
        while table.runs:
            run = table.runs.pop()
            if run.lo < at < run.hi:
                self._split(run, at)
            (kept if run.lo >= at else front.runs).append(run)
            if run._head is not None and run.lo > (table.runs[-1].hi if table.runs else table.lo):
                table.runs.append(run._head)
        front.runs.reverse()
        table.runs = kept[::-1]
        table.lo, table.cached = at, max(table.cached, at)
        return front

    def unpin(self, table: BlockTable, keep: bool) -> None:
        """Lets go of blocks without ending a request. Without `keep`, those that nobody else pins are emptied."""
        self.give_back(table.end - table.cached)
        self._tick += 1
        runs = table.runs
        index: i64 = len(runs) - 1
        child: Run | None = None  # the run after this one, if it has just gone idle
        while index >= 0:
            run = runs[index]
            run._deepest = max(run.deepest, table.cached)
            run._refs -= 1
            if child is not None:
                child._parent = run
                run._idle_children += 1
            child = None
            if run.refs == 0:
                self._cut_before_idle(run)
            # A run that was split while pinned stands for its former front too.
            head = run._head
            if head is not None and run.lo > (runs[index - 1].hi if index else table.lo):
                runs[index] = head
            else:
                index -= 1
            if run.refs == 0 and self._go_idle(run, table.request, keep):
                child = run
        runs.clear()
        table.cached = table.end = table.lo

    def demote(self, lane: Lane, position: int) -> None:
        """Marks a run of one block as the next to go. See `IdleRuns.demote`."""
        if (run := self.index.find(lane, position)) is not None:
            self._tick += 1
            self._idle.demote(run, self._tick)

    def evict(self, run: Run, lo: int, hi: int, expired: bool = False) -> None:
        """Empties an idle run's blocks from `lo` up to `hi`."""
        self.evictions.evicted(run, lo, hi, expired)
        self.watch.evicted(run.lane, lo, hi, self.clock.now_ns, self._taker)
        if run.lo < lo and hi < run.hi:
            run = self._split(run, hi)
        if self._on_evict is not None:
            self._on_evict(run, lo, hi)
        self.empty_blocks += hi - lo
        if run.lo < lo:
            run._hi = lo
        elif hi < run.hi:
            self.index.move_start(run, hi)
        else:
            self.index.remove(run)
            self._idle.remove(run)
            run._hi = run.lo

    def expire(self) -> None:
        """Empties what has outlived the policy's `lifetime_s`."""
        if self._lifetime_ns >= 0:
            while (old := self._idle.queue(0).lowest()) is not None:
                if old.time_ns + self._lifetime_ns > self.clock.now_ns:
                    return
                self.evict(old, old.lo, old.hi, True)

    def check(self) -> None:
        """Raises AssertionError unless each block is empty or idle, as it must be when no sequence holds any."""
        runs = [run for of_lane in self.index.lanes.values() for run in of_lane]
        assert not any(run.refs for run in runs), "blocks are still pinned"
        counted = self.empty_blocks + sum(run.blocks for run in runs)
        assert counted == self.free_blocks == self.capacity_blocks, "blocks were lost or made up"

    def _walk(self, path: list[Lane], position: int, limit: int, table: BlockTable | None, pins: bool) -> int:
        self.expire()
        cursor = self._cursor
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
                if table is not None and pins:
                    table.runs.append(self._pin(run, position, cursor.stop))
                elif table is not None and run.refs == 0:
                    table.idle_hits += cursor.stop - position
                position = cursor.stop
        return position

    def _pin(self, run: Run, lo: int, hi: int) -> Run:
        if run.lo < lo:
            self._split(run, lo)
        if hi < run.hi:
            run = self._split(run, hi)
        if run.refs == 0:
            self.free_blocks -= hi - lo
            self._idle.remove(run)
        run._refs += 1
        run._hits += 1
        run._step = self.step
        if self._on_hit is not None:
            self._on_hit(run)
        return run

    def _split(self, run: Run, at: int) -> Run:
        """Splits a run, and returns the head. The old object stays the tail, with its children and its rank."""
        head = Run(run.lane, run.lo, at, run.born)
        head.inherit(run)
        self.index.move_start(run, at)
        self.index.add(head)
        if run.refs:
            head._head = run._head
            run._head = head
        else:
            self._idle.add_head(head, run)
        if self._on_split is not None:
            self._on_split(head, run)
        return head

    def _cut_before_idle(self, run: Run) -> None:
        if self._cut is not None:
            answer = self._cut(run)
            try:
                at = int(answer)
            except (TypeError, ValueError, OverflowError):
                raise PolicyError(f"cut returned {answer!r}; it must return a position", self._policy) from None
            if run.lo < at < run.hi:
                run._refs = 1  # the head stays pinned until its own turn
                self._split(run, at)
                run._refs = 0

    def _go_idle(self, run: Run, request: int, keep: bool) -> bool:
        """Ranks a run that nobody pins any more, or evicts it. Returns whether it stays cached."""
        self.free_blocks += run.hi - run.lo
        run._head = None
        run._tick = self._tick
        run._time_ns = self.clock.now_ns
        run._request = request
        if not keep or (self._keep is not None and not self._keep(run)):
            self.evict(run, run.lo, run.hi)
            return False
        self._idle.add(run)
        return True

    def _make_room(self, blocks: int, request: int) -> None:
        goal, self._taker = self.empty_blocks + blocks, request
        if self._reclaim is None:
            while self.empty_blocks < goal and (run := self._idle.lowest()) is not None:
                self.evict(run, max(run.lo, run.hi - (goal - self.empty_blocks)), run.hi)
        else:
            self._reclaim(PoolEvictor(self, self._idle, self._policy), blocks)
        self._taker = NOBODY
        if self.empty_blocks != goal:
            freed = blocks + self.empty_blocks - goal
            raise PolicyError(f"reclaim was asked for {blocks} blocks and freed {freed}", self._policy)
