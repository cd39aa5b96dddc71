"""Copies of blocks between tiers, and the links that carry them. Compiled."""

from __future__ import annotations

from mypy_extensions import mypyc_attr

from kvsim.cache.pool.pool import BlockPool
from kvsim.cache.pool.table import BlockTable
from kvsim.cache.sequence import Sequence
from kvsim_traces.blocks import Lane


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

    def book(self, blocks: int, ready_ns: int) -> int:
        """Queues a copy, and returns when it will end."""
        self.free_at_ns = self.end_ns(blocks, ready_ns)
        self.moved_blocks += blocks
        self.busy_ns += self.duration_ns(blocks)
        return self.free_at_ns


@mypyc_attr(acyclic=True, free_list_len=1)
class Lease:
    """A request's blocks in one pool. They stay pinned until it has left and no copy reads or writes them."""

    def __init__(self, pool: BlockPool, table: BlockTable) -> None:
        self.pool = pool
        self.table = table
        self.front: BlockTable | None = None  # its first blocks, where there was no room to join them to the rest
        self.copies = 0
        self.has_left = False

    def release_if_unused(self) -> bool:
        """Returns whether it let go of the blocks."""
        if not self.has_left or self.copies:
            return False
        self.pool.release(self.table)
        if self.front is not None:
            self.pool.unpin(self.front, True)
        return True


class Incoming:
    """Blocks of one lane that have a place in a tier, and are still on their way there."""

    def __init__(self, of_tier: dict[Lane, list[Incoming]], lane: Lane, lo: int, hi: int) -> None:
        self.lo = lo
        self.hi = hi
        self._of_tier = of_tier
        self._lane = lane
        of_tier.setdefault(lane, []).append(self)

    def land(self) -> None:
        of_lane = self._of_tier[self._lane]
        of_lane.remove(self)
        if not of_lane:
            del self._of_tier[self._lane]


@mypyc_attr(acyclic=True, free_list_len=1)
class Copy:
    """Blocks that cross one link together."""

    def __init__(self, link: Link, blocks: int = 0) -> None:
        self.link = link
        self.blocks = blocks
        self.end_ns = 0  # known once it is booked
        self.leases: list[Lease] = []  # of the blocks that it reads and writes
        self.brings: list[Incoming] = []
        self.then: list[Copy] = []  # these start when it has landed
        self.fills: Sequence | None = None  # of a load onto the GPU: whose blocks those are
        self.cached_end = 0  # and the end of the blocks to cache there when it lands

    def start_ns(self) -> int:
        """Of copies that end together, the one that started first lands first."""
        return self.end_ns - self.link.duration_ns(self.blocks)

    def pin(self, lease: Lease) -> None:
        lease.copies += 1
        self.leases.append(lease)

    def carry(self, incoming: list[Incoming]) -> None:
        for blocks in incoming:
            self.brings.append(blocks)
            self.blocks += blocks.hi - blocks.lo


def first_to_land(copies: list[Copy]) -> Copy | None:
    first: Copy | None = None
    for copy in copies:
        is_tied = first is not None and copy.end_ns == first.end_ns
        if first is None or copy.end_ns < first.end_ns or (is_tied and copy.start_ns() < first.start_ns()):
            first = copy
    return first
