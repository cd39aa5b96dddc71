"""Brings a finished request's blocks back to the GPU, under either set of tier rules."""

from collections.abc import Iterator

from kvsim.cache.paged import PagedCache
from kvsim.cache.pool.table import BlockTable
from kvsim.cache.tiers.chunk_store import Visit
from kvsim.cache.tiers.copies import Link
from kvsim.cache.tiers.offloading_cache import OffloadingCache
from kvsim.cache.tiers.tiered_cache import TieredCache
from kvsim_policies.support.spans import spans_of
from kvsim_traces.blocks import BlockedTrace, Request

Waits = Iterator[int]
"""Work that yields each time at which it wants to go on."""


class Loader:
    """Loads blocks that no request has asked for yet. A subclass says how they are found and read below the GPU."""

    def __init__(self, cache: PagedCache) -> None:
        self.loaded_tokens = 0
        self._pool = cache.pool
        self._block_size = cache.block_size

    def load(self, request: Request, spare_blocks: int) -> Waits:
        """Loads what the GPU lacks of a request, if that leaves these blocks free. It all ends up idle."""
        pool, table = self._pool, BlockTable(request.index, request.tip.path(), request.prompt_tokens)
        on_gpu = pool.look_up(table, request.reusable_tokens // self._block_size)
        end = self._find(request, table, on_gpu)
        if end <= on_gpu or table.idle_hits + end - on_gpu + spare_blocks > pool.free_blocks:
            return
        pool.pin(table, on_gpu)
        self.loaded_tokens += (end - on_gpu) * self._block_size
        yield from self._read(table, end)
        if pool.cached_end(table.path, on_gpu, end) < end:  # or else a request has brought them meanwhile
            pool.cache_blocks(table, end)
        pool.unpin(table, True)

    def _find(self, request: Request, table: BlockTable, on_gpu: int) -> int:
        """Where the request's blocks that can be loaded end."""
        raise NotImplementedError

    def _read(self, table: BlockTable, end: int) -> Waits:
        """Grows the table to that end, and fills its new blocks."""
        raise NotImplementedError


class TierLoader(Loader):
    """Under the modelled rules. Blocks cross each link on their way up, and stay in no tier that they pass."""

    def __init__(self, cache: TieredCache) -> None:
        super().__init__(cache)
        self._cache = cache

    def _find(self, request: Request, table: BlockTable, on_gpu: int) -> int:
        return self._ends(table, on_gpu, request.reusable_tokens // self._block_size)[-1]

    def _read(self, table: BlockTable, end: int) -> Waits:
        cache, clock, ends = self._cache, self._pool.clock, self._ends(table, table.end, end)
        leases = [linked.tier.lease(table, ends[depth], ends[depth + 1]) for depth, linked in enumerate(cache.tiers)]
        self._pool.grow(table, end)
        cache.write_back()
        if cache.written_back_ns > clock.now_ns:
            yield cache.written_back_ns
        for depth in reversed(range(len(cache.tiers))):
            if end > ends[depth]:
                yield cache.tiers[depth].up.book(end - ends[depth], clock.now_ns)
        for lease in leases:
            lease.pool.unpin(lease.table, True)

    def _ends(self, table: BlockTable, on_gpu: int, limit: int) -> list[int]:
        ends = [on_gpu]
        for linked in self._cache.tiers:
            ends.append(linked.tier.look_up(table.path, ends[-1], limit))
        return ends


class ChunkLoader(Loader):
    """From vLLM's CPU tier, in whole chunks. A request that needs them meanwhile waits, as for any other's load."""

    def __init__(self, cache: OffloadingCache, chunks: BlockedTrace, up: Link) -> None:
        super().__init__(cache)
        self._store = cache.store
        self._chunks = chunks.requests
        self._chunk_blocks = chunks.block_size // cache.block_size
        self._up = up

    def _find(self, request: Request, table: BlockTable, on_gpu: int) -> int:
        self._store.catch_up()
        path, lo = self._chunks[request.index].tip.path(), on_gpu // self._chunk_blocks
        hi = self._store.pool.cached_end(path, lo, request.reusable_tokens // self._block_size // self._chunk_blocks)
        is_ready = hi > lo and not self._store.is_busy(spans_of(path, lo, hi), True)
        return hi * self._chunk_blocks if is_ready else on_gpu

    def _read(self, table: BlockTable, end: int) -> Waits:
        path, size = self._chunks[table.request].tip.path(), self._chunk_blocks
        # The visit notes no chunks, since the tier's policy would then wait for it to finish.
        transfer = self._store.load(Visit(table.request), [])
        transfer.spans = spans_of(path, table.end // size, end // size)
        self._store.pool.hold(self._store.pool.find(transfer.spans))
        self._store.land_at(transfer, self._up.book(end - table.end, self._pool.clock.now_ns))
        self._pool.grow(table, end)
        yield transfer.end
