"""Copies of blocks between tiers, and the links that carry them. Compiled."""

from __future__ import annotations

from kvsim.cache.tier import Arriving, Lease


class Link:
    """One direction of PCIe, or of a disk. It carries one copy at a time, in order."""

    def __init__(self, fixed_s: float, block_s: float) -> None:
        self._fixed_s = fixed_s
        self._block_s = block_s
        self.moved_blocks = 0
        self.busy_ns = 0
        self.free_at_ns = 0  # when the copies booked so far will be done

    def duration_ns(self, blocks: int) -> int:
        return max(int((self._fixed_s + blocks * self._block_s) * 1e9 + 0.5), 1) if blocks else 0

    def end_ns(self, blocks: int, ready_ns: int) -> int:
        """When a copy that is ready at a time would end."""
        return max(ready_ns, self.free_at_ns) + self.duration_ns(blocks) if blocks else ready_ns

    def book(self, blocks: int, now_ns: int) -> None:
        self.free_at_ns = self.end_ns(blocks, now_ns)
        self.moved_blocks += blocks
        self.busy_ns += self.duration_ns(blocks)


class Copy:
    def __init__(self, link: Link, blocks: int = 0) -> None:
        self.link = link
        self.blocks = blocks
        self.leases: list[Lease] = []  # of the blocks that it reads and writes
        self.brings: list[Arriving] = []
        self.then: list[Copy] = []  # these start when it has landed

    def pin(self, lease: Lease) -> None:
        lease.copies += 1
        self.leases.append(lease)

    def carry(self, arriving: list[Arriving]) -> None:
        self.brings += arriving
        for blocks in arriving:
            self.blocks += blocks.hi - blocks.lo
