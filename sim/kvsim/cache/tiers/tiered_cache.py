"""One replica's cache with a list of tiers below it: what to copy, and what stays pinned meanwhile. Compiled."""

from kvsim.cache.groups.group import LayerGroup
from kvsim.cache.interface import UNSERVABLE
from kvsim.cache.paged import PagedCache
from kvsim.cache.pool.pool import EvictionListener
from kvsim.cache.pool.table import BlockTable
from kvsim.cache.sequence import NO_TABLE, Sequence
from kvsim.cache.tiers.copies import Copy, Lease, Link
from kvsim.cache.tiers.tier import Tier
from kvsim_policies.run import Run
from kvsim_traces.blocks import Lane, Request


class LinkedTier:
    """A tier as one replica reaches it: over the two directions of a link from the tier above."""

    def __init__(self, tier: Tier, down: Link, up: Link, hit_tokens: list[int]) -> None:
        self.tier = tier
        self.down = down
        self.up = up
        self.hit_tokens = hit_tokens  # by request: what it found in this tier


class _EvictedBlocks(EvictionListener):
    """Collects what the GPU evicts, until it is written back."""

    def __init__(self, block_size: int) -> None:
        self.tables: list[BlockTable] = []  # each with the blocks from its `lo` up to its `end`
        self._block_size = block_size
        self._path: list[Lane] = []  # the latest, as a lane is mostly evicted a few blocks at a time

    def evicted(self, run: Run, lo: int, hi: int, expired: bool) -> None:
        if expired or run.lane.id < 0:  # nobody can ask for a private answer
            return
        if not self._path or self._path[-1] is not run.lane:
            self._path = run.lane.path()
        table = BlockTable(run.request, self._path, hi * self._block_size, lo)
        table.end = hi
        self.tables.append(table)


class TieredCache(PagedCache):
    """The first tier is host memory, and blocks pass through each tier on their way to the next.

    Copies wait in `outbox` for whoever keeps the time, who calls `land` when each has ended. A list of `ends` says
    where a prefix's blocks end on the GPU and then in each tier, since each lookup goes on from the one before.
    """

    def __init__(self, group: LayerGroup, tiers: list[LinkedTier], writes_back: bool) -> None:
        super().__init__(group)
        self.tiers = tiers
        self.writes_back = writes_back
        self.outbox: list[Copy] = []
        self.draining = 0  # requests that have left, and whose GPU blocks a copy still pins
        self.written_back_ns = 0  # when the blocks that were evicted last can be overwritten
        self._leases: dict[Sequence, list[Lease]] = {}  # of each admitted request: on the GPU, then in each tier
        self._evicted = _EvictedBlocks(self.block_size)
        if writes_back:
            self.pool.evictions = self._evicted

    def serve(self, request: Request) -> int:
        """Copies take no time here."""
        self.pool.step += 1
        self.pool.clock.now_ns = request.arrival_ns
        sequence, tokens = Sequence(request, request.arrival_ns), request.reusable_tokens
        if not self.can_ever_fit(sequence, tokens):
            return UNSERVABLE
        self.arrive(sequence)
        self.admit(sequence)
        ends = self.look_below(sequence)
        self.lease(sequence, ends)
        self.record_hits(sequence, ends)
        self.grow(sequence, tokens)
        self.load(sequence, ends)
        self._land_all()
        self.cache_blocks(sequence, 0, tokens)
        self.write_through(sequence, tokens)
        sequence.tokens += request.output_tokens
        self.release(sequence)
        self._land_all()
        self.write_back()
        self._land_all()
        return ends[-1] * self.block_size

    def cached_tokens(self, request: Request, path: list[Lane]) -> int:
        limit = (request.prompt_tokens - 1) // self.block_size
        return self._ends(path, self.pool.cached_end(path, 0, limit), limit)[-1] * self.block_size

    def check(self) -> None:
        super().check()
        for linked in self.tiers:
            linked.tier.pool.check()

    def arrive(self, sequence: Sequence) -> None:
        super().arrive(sequence)
        for linked in self.tiers:
            linked.tier.pool.requests.arrive(sequence.request, sequence.arrival_ns)

    def look_below(self, sequence: Sequence) -> list[int]:
        """Goes on from where `look_up` ended, and returns the `ends`."""
        return self._ends(sequence.table.path, sequence.hit_blocks, sequence.most_hit_blocks(self.block_size))

    def load_ns(self, ends: list[int]) -> int:
        """How long a load would take, behind the copies that are booked."""
        now_ns = ready_ns = self.pool.clock.now_ns
        for depth in range(len(self.tiers) - 1, -1, -1):
            ready_ns = self.tiers[depth].up.end_ns(ends[-1] - ends[depth], ready_ns)
        return ready_ns - now_ns

    def record_hits(self, sequence: Sequence, ends: list[int]) -> None:
        for depth, linked in enumerate(self.tiers):
            linked.hit_tokens[sequence.request.index] = (ends[depth + 1] - ends[depth]) * self.block_size

    def lease(self, sequence: Sequence, ends: list[int]) -> None:
        """Pins what was found below the GPU. Call this before `grow`, which may evict into those tiers."""
        table = sequence.table
        leases = self._leases[sequence] = [Lease(self.pool, table)]
        for depth, linked in enumerate(self.tiers):
            linked.tier.pool.requests.admit(sequence.request, sequence.arrival_ns)
            leases.append(linked.tier.lease(table, ends[depth], ends[depth + 1]))

    def load(self, sequence: Sequence, ends: list[int]) -> None:
        """Starts the copies up to the GPU. Blocks stay in the tiers that they pass, if there is room."""
        leases = self._leases[sequence]
        last = first = Copy(self.tiers[0].up, ends[-1] - ends[0])
        last.pin(leases[1])
        for depth in range(1, len(self.tiers)):
            copy = Copy(self.tiers[depth].up, ends[-1] - ends[depth])
            copy.brings = self.tiers[depth - 1].tier.extend(leases[depth].table, ends[-1])
            copy.pin(leases[depth + 1])
            copy.then.append(first)
            first = copy
        self._start_load(sequence, first, last, ends[-1])

    def write_through(self, sequence: Sequence, tokens: int) -> None:
        """Offers the tiers a request's full blocks among these tokens, unless they take only what the GPU evicts."""
        if self.writes_back:
            return
        leases, copies = self._leases[sequence], self._copies_down()
        for depth, linked in enumerate(self.tiers):
            copies[depth].carry(linked.tier.extend_back(leases[depth + 1]))
        copies[0].pin(leases[0])
        self._store(leases[1:], tokens // self.block_size, copies)
        self._send(copies[0])

    def write_back(self, then: Copy | None = None) -> None:
        """Copies down what the GPU has evicted, and then starts a load that overwrites those blocks."""
        if not self._evicted.tables and then is None:
            return
        copies = self._copies_down()
        for evicted in self._evicted.tables:
            leases = [linked.tier.lease(evicted, evicted.lo, evicted.lo) for linked in self.tiers]
            for lease in leases:
                lease.has_left = True
            self._store(leases, evicted.end, copies)
        self._evicted.tables.clear()
        if then is not None:
            copies[0].then.append(then)
        self._send(copies[0])
        if copies[0].blocks:
            self.written_back_ns = self.tiers[0].down.free_at_ns

    def swap_out(self, sequence: Sequence) -> Lease | None:
        """Starts to move a victim's blocks to host memory, and returns their place there; None if it is full."""
        host, like = self.tiers[0], sequence.table
        blocks = self.group.blocks_for(sequence.computed_tokens)
        if blocks > host.tier.pool.free_blocks:
            return None
        space = Lease(host.tier.pool, BlockTable(like.request, like.path, like.prompt_tokens))
        host.tier.pool.grow(space.table, blocks)
        copy = Copy(host.down, blocks)
        copy.pin(self._leases[sequence][0])
        copy.pin(space)
        self._send(copy)
        return space

    def swap_in(self, sequence: Sequence, space: Lease, blocks: int) -> None:
        copy = Copy(self.tiers[0].up, blocks)
        copy.pin(space)
        space.has_left = True
        if blocks:
            prompt_blocks = min(sequence.computed_tokens, sequence.prompt_tokens) // self.block_size
            self._start_load(sequence, copy, copy, prompt_blocks)
        else:
            self._send(copy)

    def release(self, sequence: Sequence) -> None:
        """A copy may keep the blocks pinned for a while."""
        leases, table = self._leases.pop(sequence), sequence.table
        sequence.table = NO_TABLE
        self.group.prepare_release(table, sequence)
        for lease in reversed(leases):
            lease.table.output_tokens = table.output_tokens
            lease.has_left = True
            if not lease.release_if_unused() and lease.pool is self.pool:
                self.draining += 1

    def touches_gpu(self, copy: Copy) -> bool:
        """Whether its landing fills or frees blocks on the GPU."""
        return copy.fills is not None or any(lease.has_left and lease.pool is self.pool for lease in copy.leases)

    def land(self, copy: Copy) -> None:
        for blocks in copy.brings:
            blocks.land()
        if copy.fills is not None:
            copy.fills.is_loading = False
            self.cache_blocks(copy.fills, 0, copy.cached_end * self.block_size)
        for lease in copy.leases:
            lease.copies -= 1
            if lease.release_if_unused() and lease.pool is self.pool:
                self.draining -= 1
        for later in copy.then:
            self._send(later)

    def _ends(self, path: list[Lane], on_gpu: int, limit: int) -> list[int]:
        ends = [on_gpu]
        for linked in self.tiers:
            ends.append(linked.tier.look_up(path, ends[-1], limit))
        return ends

    def _land_all(self) -> None:
        while self.outbox:
            self.land(self.outbox.pop(0))

    def _start_load(self, sequence: Sequence, first: Copy, last: Copy, end: int) -> None:
        sequence.is_loading = True
        last.fills, last.cached_end = sequence, end
        self.write_back(first)

    def _copies_down(self) -> list[Copy]:
        """An empty copy into each tier, which starts when the one into the tier above has landed."""
        copies = [Copy(linked.down) for linked in self.tiers]
        for depth in range(1, len(copies)):
            copies[depth - 1].then.append(copies[depth])
        return copies

    def _store(self, leases: list[Lease], hi: int, copies: list[Copy]) -> None:
        """Extends a lease in each tier, and adds the blocks that are missing there to the copy into it."""
        for depth, linked in enumerate(self.tiers):
            copies[depth].carry(linked.tier.extend(leases[depth].table, hi))
        for depth in range(len(copies) - 2, -1, -1):
            if leases[depth].table.cached < hi:  # what a tier has no room for still crosses its link, to go deeper
                copies[depth].blocks = max(copies[depth].blocks, copies[depth + 1].blocks)
        for lease in leases:
            copies[-1].pin(lease)

    def _send(self, copy: Copy) -> None:
        if copy.blocks:
            copy.end_ns = copy.link.book(copy.blocks, self.pool.clock.now_ns)
            self.outbox.append(copy)
        else:
            self.land(copy)
