"""One replica's traffic with host memory and disk: what to copy, and what stays pinned meanwhile. Compiled.

It has no clock. Copies wait in `outbox` for whoever keeps the time, who calls `land` when each is done.
"""

from kvsim.cache.copies import Copy, Link
from kvsim.cache.pool import BlockPool, BlockTable
from kvsim.cache.tier import Lease, Tier
from kvsim_traces.blocks import Lane


class Level:
    """A tier, and the two directions of the link above it."""

    def __init__(self, tier: Tier, down: Link, up: Link) -> None:
        self.tier = tier
        self.down = down
        self.up = up


class Stay:
    """A request's leases, from its admission until it finishes or is preempted."""

    def __init__(self, gpu: Lease, cpu: Lease, disk: Lease) -> None:
        self.gpu = gpu
        self.cpu = cpu
        self.disk = disk
        self.loading = False


class Found:
    """Where a prefix's blocks end in each tier. Each lookup goes on from the one before."""

    def __init__(self, gpu: int, cpu: int, disk: int) -> None:
        self.gpu = gpu
        self.cpu = cpu
        self.disk = disk


class Offload:
    def __init__(self, gpu: BlockPool, cpu: Level, disk: Level, write_back: bool, block_size: int) -> None:
        self.cpu = cpu
        self.disk = disk
        self.write_back = write_back
        self.outbox: list[Copy] = []
        self.draining = 0  # requests that have left, and whose GPU blocks a copy still pins
        self.room_at_ns = 0  # when the blocks that were evicted last are written back, and can be overwritten
        self._gpu = gpu
        self._block_size = block_size
        self._loads: dict[Copy, tuple[Stay, int]] = {}  # each with the end of the blocks to name when it lands
        gpu.records_evictions = write_back

    def find(self, path: list[Lane], on_gpu: int, limit: int) -> Found:
        now_ns = self._gpu.now_ns
        in_cpu = self.cpu.tier.match(path, on_gpu, limit, now_ns)
        return Found(on_gpu, in_cpu, self.disk.tier.match(path, in_cpu, limit, now_ns))

    def load_ns(self, from_disk: int, blocks: int) -> int:
        """How long a load would take, behind the copies that are booked."""
        now_ns = self._gpu.now_ns
        return self.cpu.up.end_ns(blocks, self.disk.up.end_ns(from_disk, now_ns)) - now_ns

    def admit(self, hold: BlockTable, found: Found) -> Stay:
        """Pins what was found below the GPU. Call this before growing the hold, which may evict into those tiers."""
        now_ns = self._gpu.now_ns
        cpu = self.cpu.tier.lease(hold, found.gpu, found.cpu, now_ns)
        return Stay(Lease(self._gpu, hold), cpu, self.disk.tier.lease(hold, found.cpu, found.disk, now_ns))

    def load(self, stay: Stay, found: Found) -> None:
        """Blocks from disk pass through host memory, and stay there if there is room."""
        read, load = Copy(self.disk.up), Copy(self.cpu.up, found.disk - found.gpu)
        read.carry(self.cpu.tier.extend(stay.cpu.hold, found.disk, self._gpu.now_ns))
        read.blocks = found.disk - found.cpu
        read.pin(stay.disk)
        load.pin(stay.cpu)
        read.then.append(load)
        self._load(stay, read, load, found.disk)

    def write_through(self, stay: Stay, hi: int) -> None:
        """Offers a request's computed blocks up to `hi` to the lower tiers."""
        if self.write_back:
            return
        out, write = Copy(self.cpu.down), Copy(self.disk.down)
        out.carry(self.cpu.tier.join_front(stay.cpu, self._gpu.now_ns))
        write.carry(self.disk.tier.join_front(stay.disk, self._gpu.now_ns))
        self._store(stay.cpu, stay.disk, hi, out, write)
        out.pin(stay.gpu)
        out.then.append(write)
        self._send(out)

    def spill(self) -> None:
        """Writes back what the GPU has evicted."""
        self._spill([])

    def swap_out(self, stay: Stay, blocks: int) -> Lease | None:
        """Host memory for a victim's blocks, or None if it is full."""
        pool, like = self.cpu.tier.pool, stay.gpu.hold
        if blocks > pool.free:
            return None
        pool.now_ns = self._gpu.now_ns
        space = Lease(pool, BlockTable(like.request, like.path, like.prompt_tokens))
        pool.grow(space.hold, blocks)
        out = Copy(self.cpu.down, blocks)
        out.pin(stay.gpu)
        out.pin(space)
        self._send(out)
        return space

    def swap_in(self, stay: Stay, space: Lease, blocks: int, named_end: int) -> None:
        load = Copy(self.cpu.up, blocks)
        load.pin(space)
        space.ended = True
        if blocks:
            self._load(stay, load, load, named_end)
        else:
            self._send(load)

    def leave(self, stay: Stay) -> None:
        for lease in (stay.disk, stay.cpu, stay.gpu):
            lease.hold.output_tokens = stay.gpu.hold.output_tokens
            lease.ended = True
            if not lease.settle(self._gpu.now_ns) and lease is stay.gpu:
                self.draining += 1

    def touches_gpu(self, copy: Copy) -> bool:
        """Whether its landing changes what the scheduler can do."""
        return copy in self._loads or any(lease.ended and lease.pool is self._gpu for lease in copy.leases)

    def land(self, copy: Copy, now_ns: int) -> None:
        for blocks in copy.brings:
            blocks.tier.arrived(blocks)
        if copy in self._loads:
            stay, named_end = self._loads.pop(copy)
            stay.loading = False
            self._gpu.name(stay.gpu.hold, named_end)
        for lease in copy.leases:
            lease.copies -= 1
            if lease.settle(now_ns) and lease.pool is self._gpu:
                self.draining -= 1
        for later in copy.then:
            self._send_at(later, now_ns)

    def land_all(self) -> None:
        """For the sequential mode, where copies take no time."""
        while self.outbox:
            self.land(self.outbox.pop(0), self._gpu.now_ns)

    def _load(self, stay: Stay, first: Copy, last: Copy, named_end: int) -> None:
        stay.loading = True
        self._loads[last] = stay, named_end
        self._spill([first])  # the load overwrites blocks that were evicted for it

    def _spill(self, then: list[Copy]) -> None:
        now_ns, evicted = self._gpu.now_ns, self._gpu.evicted
        if not evicted and not then:
            return
        out, write = Copy(self.cpu.down), Copy(self.disk.down)
        for run in evicted:
            like = BlockTable(run.request, run.lane.path(), run.hi * self._block_size)
            cpu, disk = (
                self.cpu.tier.lease(like, run.lo, run.lo, now_ns),
                self.disk.tier.lease(like, run.lo, run.lo, now_ns),
            )
            cpu.ended = disk.ended = True
            self._store(cpu, disk, run.hi, out, write)
        evicted.clear()
        out.then = [write, *then]
        self._send(out)
        if out.blocks:
            self.room_at_ns = self.cpu.down.free_at_ns

    def _store(self, cpu: Lease, disk: Lease, hi: int, out: Copy, write: Copy) -> None:
        out.carry(self.cpu.tier.extend(cpu.hold, hi, self._gpu.now_ns))
        write.carry(self.disk.tier.extend(disk.hold, hi, self._gpu.now_ns))
        if cpu.hold.named < hi:  # what host memory has no room for still crosses PCIe on its way to disk
            out.blocks = max(out.blocks, write.blocks)
        write.pin(cpu)
        write.pin(disk)

    def _send(self, copy: Copy) -> None:
        self._send_at(copy, self._gpu.now_ns)

    def _send_at(self, copy: Copy, now_ns: int) -> None:
        if copy.blocks:
            copy.link.book(copy.blocks, now_ns)
            self.outbox.append(copy)
        else:
            self.land(copy, now_ns)
