"""The contract of a router, and the built-in ones."""

from collections.abc import Sequence

from kvsim.fleet.dispatch import Arrival, ReplicaView

ROUTERS = {
    "round-robin": f"{__name__}:RoundRobin",
    "least-loaded": f"{__name__}:LeastLoaded",
    "sticky": f"{__name__}:Sticky",
    "cache-aware": f"{__name__}:CacheAware",
}


class Router:
    """Sends each request to a replica. Each simulation gets its own copy, and constructor arguments become options."""

    def route(self, request: Arrival, replicas: Sequence[ReplicaView]) -> int:
        """The index of a replica."""
        raise NotImplementedError


class RoundRobin(Router):
    """Each replica in turn."""

    def __init__(self) -> None:
        self._routed = -1

    def route(self, request: Arrival, replicas: Sequence[ReplicaView]) -> int:
        self._routed += 1
        return self._routed % len(replicas)


class LeastLoaded(Router):
    """The replica with the fewest requests running or waiting; on a tie, the one that has been sent the fewest."""

    def route(self, request: Arrival, replicas: Sequence[ReplicaView]) -> int:
        return min([(replica.load, replica.routed, index) for index, replica in enumerate(replicas)])[-1]


class Sticky(LeastLoaded):
    """A conversation stays where it started. Where the trace names none, prompts with the same first tokens do."""

    def __init__(self, prefix_tokens: int = 1024) -> None:
        if prefix_tokens < 1:
            raise ValueError("prefix_tokens must be 1 or more")
        self.prefix_tokens = prefix_tokens
        self._homes: dict[object, int] = {}

    def route(self, request: Arrival, replicas: Sequence[ReplicaView]) -> int:
        key = request.prefix(self.prefix_tokens) if request.conversation is None else request.conversation
        if key not in self._homes:
            self._homes[key] = super().route(request, replicas)
        return self._homes[key]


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
