"""The network between replicas, and to a tier that they share. Compiled."""

from kvsim.cache.clock import Clock
from kvsim.cache.tiers.copies import Link


class NetworkLink:
    """One direction of a replica's connection. It carries one copy at a time, and each takes the earliest free time.

    A store is booked before the step that computes it has ended, so there may be free time ahead of what is booked.
    """

    def __init__(self, gb_per_s: float, clock: Clock) -> None:
        self.busy_ns = 0
        self._gb_per_s = gb_per_s
        self._clock = clock
        self._booked: list[tuple[int, int]] = []  # from when to when, in order

    def duration_ns(self, size_bytes: int) -> int:
        return round(size_bytes / self._gb_per_s)

    def end_ns(self, size_bytes: int, ready_ns: int) -> int:
        """When the last byte of a copy that is ready at a time would have crossed."""
        from_ns, left_ns = ready_ns, self.duration_ns(size_bytes)
        for start_ns, end_ns in self._booked:
            if start_ns >= from_ns + left_ns:
                break
            if end_ns > from_ns:
                left_ns -= max(start_ns - from_ns, 0)
                from_ns = end_ns
        return from_ns + left_ns

    def book(self, size_bytes: int, ready_ns: int) -> int:
        """Queues a copy, and returns its `end_ns`."""
        end_ns = self.end_ns(size_bytes, ready_ns)
        if end_ns > ready_ns:
            self.busy_ns += self.duration_ns(size_bytes)
            self._occupy(ready_ns, end_ns)
        return end_ns

    def _occupy(self, from_ns: int, to_ns: int) -> None:
        apart: list[tuple[int, int]] = []
        for start_ns, end_ns in self._booked:
            if start_ns <= to_ns and from_ns <= end_ns:
                from_ns, to_ns = min(from_ns, start_ns), max(to_ns, end_ns)
            elif end_ns > self._clock.now_ns:
                apart.append((start_ns, end_ns))
        self._booked = sorted([*apart, (from_ns, to_ns)])


class RemoteLink(Link):
    """The way to or from a shared tier. A copy streams over PCIe and the network at once, and must cross both."""

    def __init__(self, pcie: Link, network: NetworkLink, block_bytes: int, latency_ns: int) -> None:
        super().__init__(0.0, 0.0)
        self._pcie = pcie
        self._network = network
        self._block_bytes = block_bytes
        self._latency_ns = latency_ns

    def duration_ns(self, blocks: int) -> int:
        crossing_ns = max(self._pcie.duration_ns(blocks), self._network.duration_ns(blocks * self._block_bytes))
        return crossing_ns + self._latency_ns if blocks else 0

    def end_ns(self, blocks: int, ready_ns: int) -> int:
        if not blocks:
            return ready_ns
        crossed_ns = self._network.end_ns(blocks * self._block_bytes, ready_ns)
        return max(max(crossed_ns, self._pcie.end_ns(blocks, ready_ns)) + self._latency_ns, self.free_at_ns)

    def book(self, blocks: int, ready_ns: int) -> int:
        self.free_at_ns = self.end_ns(blocks, ready_ns)
        self._pcie.book(blocks, ready_ns)
        self._network.book(blocks * self._block_bytes, ready_ns)
        self.moved_blocks, self.busy_ns = self._pcie.moved_blocks, self._pcie.busy_ns
        return self.free_at_ns
