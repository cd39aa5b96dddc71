"""The links of all replicas. The switch between them is taken never to be the bottleneck."""

from typing import NamedTuple

from kvsim.cache.clock import Clock
from kvsim.cache.tiers.copies import Link
from kvsim.cache.tiers.network import NetworkLink, RemoteLink


class Connection(NamedTuple):
    """The two directions of one replica's link."""

    outbound: NetworkLink
    inbound: NetworkLink


class Network:
    """Each GPU has a port of one speed, and a replica spreads every copy over the ports of all its GPUs."""

    def __init__(self, gb_per_s: float, latency_ms: float, clock: Clock) -> None:
        self.connections: dict[int, Connection] = {}  # by replica
        self._gb_per_s = gb_per_s
        self._latency_ns = round(latency_ms * 1e6)
        self._clock = clock

    def connect(self, replica: int, gpus: int) -> None:
        self.connections[replica] = Connection(*(NetworkLink(self._gb_per_s * gpus, self._clock) for _ in range(2)))

    def send(self, source: int, target: int, size_bytes: int, now_ns: int) -> int:
        """Books a copy from one replica to another, and returns when it will have crossed the links of both."""
        links = self.connections[source].outbound, self.connections[target].inbound
        return max(link.book(size_bytes, now_ns) for link in links) + self._latency_ns if size_bytes else now_ns

    def to_shared_tier(self, replica: int, down: Link, up: Link, block_bytes: int) -> tuple[Link, Link]:
        """Extends the two directions of a replica's PCIe link across the network."""
        outbound, inbound = self.connections[replica]
        return (
            RemoteLink(down, outbound, block_bytes, self._latency_ns),
            RemoteLink(up, inbound, block_bytes, self._latency_ns),
        )

    def busiest_share(self, span_ns: int) -> float:
        """The share of a span of time for which the busiest link carried copies."""
        return min(max(link.busy_ns for pair in self.connections.values() for link in pair) / max(span_ns, 1), 1.0)
