"""The routers that do not ask what is cached."""

from collections.abc import Sequence

from kvsim.fleet.dispatch import Arrival, ReplicaView
from kvsim.fleet.routers.contract import Router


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
