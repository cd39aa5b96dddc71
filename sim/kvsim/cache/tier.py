"""A cache below the GPU's: a block pool whose blocks take time to arrive. Compiled."""

from kvsim.cache.pool import BlockPool, BlockTable
from kvsim_traces.blocks import Lane, index_at, segment_end


class Lease:
    """A request's blocks in one pool. They stay pinned until it has ended and no copy reads or writes them."""

    def __init__(self, pool: BlockPool, hold: BlockTable) -> None:
        self.pool = pool
        self.hold = hold
        self.front: BlockTable | None = None  # its first blocks, where there was no room to join them to the rest
        self.copies = 0
        self.ended = False

    def settle(self, now_ns: int) -> bool:
        """Lets go of the blocks if it may, and says so."""
        if not self.ended or self.copies:
            return False
        self.pool.now_ns = now_ns
        self.pool.release(self.hold)
        if self.front is not None:
            self.pool.unpin(self.front, True)
        return True


class Arriving:
    """Blocks of one lane that have a place in a tier, and are still on their way."""

    def __init__(self, tier: "Tier", lane: Lane, lo: int, hi: int) -> None:
        self.tier = tier
        self.lane = lane
        self.lo = lo
        self.hi = hi


class Tier:
    def __init__(self, pool: BlockPool) -> None:
        self.pool = pool
        self._arriving: dict[Lane, list[Arriving]] = {}

    def match(self, path: list[Lane], lo: int, hi: int, now_ns: int) -> int:
        """Where the blocks from `lo` on that can be loaded end, `hi` at the latest."""
        self.pool.now_ns = now_ns
        end = self.pool.match(path, lo, hi)
        if self._arriving:
            for index in range(len(path)):
                for blocks in self._arriving.get(path[index], []):
                    if blocks.hi > lo and blocks.lo < segment_end(path, index, end):
                        end = max(blocks.lo, lo)
        return end

    def lease(self, like: BlockTable, lo: int, hi: int, now_ns: int) -> Lease:
        """Pins blocks that `match` found."""
        self.pool.now_ns = now_ns
        self.pool.step += 1
        hold = BlockTable(like.request, like.path, like.prompt_tokens, lo)
        self.pool.pin(hold, hi)
        return Lease(self.pool, hold)

    def join_front(self, lease: Lease, now_ns: int) -> list[Arriving]:
        """Extends a lease back to the first block."""
        hold = lease.hold
        if hold.lo == 0 or lease.front is not None:
            return []
        front = BlockTable(hold.request, hold.path, hold.prompt_tokens)
        new = self.extend(front, hold.lo, now_ns)
        if front.named == hold.lo:
            hold.runs, hold.lo = front.runs + hold.runs, 0
        else:
            lease.front = front
        return new

    def extend(self, hold: BlockTable, hi: int, now_ns: int) -> list[Arriving]:
        """Pins the blocks up to `hi` that are here, and makes room for the others for as long as there is any."""
        pool = self.pool
        pool.now_ns = now_ns
        new: list[Arriving] = []
        while pool.caches and hold.named < hi:
            pool.pin(hold, hi)
            lo, index = hold.named, index_at(hold.path, hold.named)
            lane = hold.path[index]
            end = pool.index.next_start(lane, lo, min(segment_end(hold.path, index, hi), lo + pool.free))
            if end <= lo:
                break
            pool.grow(hold, end)
            pool.name(hold, end)
            new.append(Arriving(self, lane, lo, end))
            self._arriving.setdefault(lane, []).append(new[-1])
        return new

    def arrived(self, blocks: Arriving) -> None:
        of_lane = self._arriving[blocks.lane]
        of_lane.remove(blocks)
        if not of_lane:
            del self._arriving[blocks.lane]
