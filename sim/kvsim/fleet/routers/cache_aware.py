"""The routers that weigh a cached prefix against load, in tokens. They differ in what they know."""

from collections.abc import Sequence

from kvsim.fleet.dispatch import Arrival, ReplicaView
from kvsim.fleet.routers.contract import Router, check_not_negative
from kvsim.fleet.routers.sent_prefixes import SentPrefixes


class CacheAware(Router):
    """The replica with the longest cached prefix, less `load_tokens` for each request that it already has."""

    def __init__(self, load_tokens: float = 512.0) -> None:
        self.load_tokens = load_tokens

    def route(self, request: Arrival, replicas: Sequence[ReplicaView]) -> int:
        costs = [
            (self.load_tokens * replica.load - replica.cached_tokens(request), replica.routed, index)
            for index, replica in enumerate(replicas)
        ]
        return min(costs)[-1]


class LateCacheAware(Router):
    """As cache-aware, but it sees caches and loads as they were `delay_ms` ago.

    With `adds_sent`, it adds to each load the requests that it has sent there since.
    """

    def __init__(self, delay_ms: float = 50.0, load_tokens: float = 512.0, adds_sent: bool = False) -> None:
        check_not_negative(delay_ms=delay_ms)
        self.delay_ms = delay_ms
        self.load_tokens = load_tokens
        self.adds_sent = adds_sent

    def route(self, request: Arrival, replicas: Sequence[ReplicaView]) -> int:
        costs = []
        for index, replica in enumerate(replicas):
            seen = replica.ago(self.delay_ms)
            load = seen.load + (replica.routed - seen.routed if self.adds_sent else 0)
            costs.append((self.load_tokens * load - seen.cached_tokens(request), replica.routed, index))
        return min(costs)[-1]


class ApproximateCacheAware(Router):
    """As cache-aware, but it never sees a cache, and only remembers which prompts it sent where.

    It remembers `memory_tokens` for each replica, or with 0 as many as the replica's GPU pool holds.
    """

    def __init__(self, memory_tokens: int = 0, load_tokens: float = 512.0) -> None:
        check_not_negative(memory_tokens=memory_tokens)
        self.memory_tokens = memory_tokens
        self.load_tokens = load_tokens
        self._sent = SentPrefixes(memory_tokens)

    def route(self, request: Arrival, replicas: Sequence[ReplicaView]) -> int:
        matches = self._sent.matched_tokens(request, replicas)
        costs = [
            (self.load_tokens * replica.load - matches[index], replica.routed, index)
            for index, replica in enumerate(replicas)
        ]
        chosen = min(costs)[-1]
        self._sent.add(request, chosen)
        return chosen
