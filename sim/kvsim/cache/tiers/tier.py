"""A cache below the GPU's. Compiled."""

from kvsim.cache.pool.pool import BlockPool
from kvsim.cache.pool.table import BlockTable
from kvsim.cache.tiers.copies import Incoming, Lease
from kvsim_traces.blocks import Lane, index_at, segment_end


class Tier:
    """A block pool whose blocks take time to arrive. Several replicas may share one."""

    def __init__(self, pool: BlockPool) -> None:
        self.pool = pool
        self._incoming: dict[Lane, list[Incoming]] = {}

    def look_up(self, path: list[Lane], lo: int, hi: int) -> int:
        """Where the blocks from `lo` on that can be loaded end, `hi` at the latest."""
        end = self.pool.cached_end(path, lo, hi)
        if self._incoming:
            for index in range(len(path)):
                for blocks in self._incoming.get(path[index], []):
                    if blocks.hi > lo and blocks.lo < segment_end(path, index, end):
                        end = max(blocks.lo, lo)
        return end

    def lease(self, like: BlockTable, lo: int, hi: int) -> Lease:
        """Pins blocks that `look_up` found, for the request that another table belongs to."""
        self.pool.step += 1
        table = BlockTable(like.request, like.path, like.prompt_tokens, lo)
        if hi > lo:
            self.pool.pin(table, hi)
        return Lease(self.pool, table)

    def extend_back(self, lease: Lease) -> list[Incoming]:
        """Extends a lease back to the first block. Returns the blocks that must be copied here for that."""
        table = lease.table
        if table.lo == 0 or lease.front is not None:
            return []
        front = BlockTable(table.request, table.path, table.prompt_tokens)
        incoming = self.extend(front, table.lo)
        if front.cached == table.lo:
            table.runs, table.lo = front.runs + table.runs, 0
        else:
            lease.front = front
        return incoming

    def extend(self, table: BlockTable, hi: int) -> list[Incoming]:
        """Pins the blocks up to `hi` that are here. Makes room for the others while there is any, and returns them."""
        pool = self.pool
        incoming: list[Incoming] = []
        while pool.caches and table.cached < hi:
            pool.pin(table, hi)
            lo, index = table.cached, index_at(table.path, table.cached)
            lane = table.path[index]
            end = pool.index.next_start(lane, lo, min(segment_end(table.path, index, hi), lo + pool.free_blocks))
            if end <= lo:
                break
            pool.grow(table, end)
            pool.cache_blocks(table, end)
            incoming.append(Incoming(self._incoming, lane, lo, end))
        return incoming
