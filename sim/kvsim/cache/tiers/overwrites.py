"""Finds the stores whose GPU blocks are handed out again before they have been copied. Compiled."""

from kvsim.cache.pool.pool import EvictionListener
from kvsim.cache.pool.table import BlockTable
from kvsim.cache.tiers.chunk_store import Transfer, Visit
from kvsim_policies.run import Run
from kvsim_policies.support.spans import Span


class _FormerBlocks:
    """The GPU blocks that a finished request had. A lane and a run's `born` tell two copies of a block apart."""

    def __init__(self, visit: Visit, table: BlockTable) -> None:
        self.visit = visit
        self.by_born: dict[int, list[Span]] = {}
        self.evicted: list[Span] = []
        lo = table.lo
        for run in table.runs:  # a run that was split while pinned stands for its former front too
            self.by_born.setdefault(run.born, []).append(Span(run.lane, lo, run.hi))
            lo = run.hi


class OverwriteWatch(EvictionListener):
    """vLLM frees a finished request's blocks at once, and waits for its stores only if it takes one of them."""

    def __init__(self, chunk_blocks: int) -> None:
        self.watched: list[_FormerBlocks] = []
        self._chunk_blocks = chunk_blocks

    def watch(self, visit: Visit, table: BlockTable) -> None:
        self.watched.append(_FormerBlocks(visit, table))

    def evicted(self, run: Run, lo: int, hi: int, expired: bool) -> None:
        if expired:
            return
        for former in self.watched:
            for span in former.by_born.get(run.born, []):
                if span.lane is run.lane and span.lo < hi and lo < span.hi:
                    former.evicted.append(Span(span.lane, max(lo, span.lo), min(hi, span.hi)))

    def overtaken_stores(self) -> list[Transfer]:
        """The stores that copy a block which was evicted since the last call. Call it after a plan's offers."""
        stores: list[Transfer] = []
        for former in self.watched:
            stores += [store for store in former.visit.transfers if self._copies_any(store, former.evicted)]
            former.evicted.clear()
        self.watched = [former for former in self.watched if former.visit.transfers]
        return stores

    def _copies_any(self, store: Transfer, evicted: list[Span]) -> bool:
        for blocks in evicted:
            for chunks in store.spans:
                if chunks.lo * self._chunk_blocks < blocks.hi and blocks.lo < chunks.hi * self._chunk_blocks:
                    return True
        return False
