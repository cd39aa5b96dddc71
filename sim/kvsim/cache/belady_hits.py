"""Sequential Belady's hits, from the list of reuses and with no pool. Compiled.

Belady keeps the blocks that are needed soonest. So the reuses can be decided in their own order: each gets as many
blocks as there is room for at every request between its two uses, beside that request and the reuses before it.
(OPTgen, in Jain and Lin, "Back to the Future", ISCA 2016, does the same for single blocks.)
"""

from mypy_extensions import i64

from kvsim_base.interrupts import heed_ctrl_c
from kvsim_traces.reuse import Reuses


class _Demand:
    """The blocks in use at each request so far: its own, and those that are kept past it."""

    def __init__(self, requests: int) -> None:
        self._peaks: list[int] = []  # the requests at which it is higher than at any later one
        self._own: list[int] = []  # by request, less all that had been kept by then
        self._kept: i64 = 0
        self._kept_from = [0] * (requests + 1)  # a Fenwick tree, by the first request that blocks are kept past

    def add_request(self, blocks: i64) -> None:
        peaks = self._peaks
        while peaks and self._at(peaks[-1]) <= blocks:
            peaks.pop()
        peaks.append(len(self._own))
        self._own.append(blocks - self._kept)

    def keep(self, earlier: i64, blocks: i64, capacity_blocks: i64) -> i64:
        """Keeps as many of these blocks as fit past all requests after an earlier one. Returns how many."""
        slot = self._first_peak_after(earlier)
        if slot == len(self._peaks):
            return blocks
        highest = self._at(self._peaks[slot])
        blocks = min(blocks, capacity_blocks - highest)
        if blocks:
            self._kept += blocks
            node = earlier + 1
            while node < len(self._kept_from):
                self._kept_from[node] += int(blocks)
                node += node & -node
            while slot and self._at(self._peaks[slot - 1]) <= highest + blocks:
                slot -= 1
                self._peaks.pop(slot)
        return blocks

    def _at(self, request: i64) -> i64:
        blocks: i64 = self._own[request]
        node = request
        while node:
            blocks += self._kept_from[node]
            node &= node - 1
        return blocks

    def _first_peak_after(self, request: i64) -> i64:
        lo: i64 = 0
        hi: i64 = len(self._peaks)
        while lo < hi:
            middle = (lo + hi) >> 1
            if self._peaks[middle] <= request:
                lo = middle + 1
            else:
                hi = middle
        return lo


def belady_hit_blocks(reuses: Reuses, needed_blocks: list[int], capacity_blocks: int) -> list[int]:
    """By request. Each needs this many blocks while it runs, and all must fit."""
    demand = _Demand(len(needed_blocks))
    hits: list[int] = []
    row: i64 = 0
    for request, needed in enumerate(needed_blocks):
        if request % 1024 == 0:
            heed_ctrl_c()
        found: i64 = 0
        while row < len(reuses.request) and reuses.request[row] == request:
            found += demand.keep(reuses.earlier[row], reuses.blocks[row], capacity_blocks)
            row += 1
        hits.append(found)
        demand.add_request(needed)
    return hits
