"""The contract of a router."""

from collections.abc import Sequence

from kvsim.fleet.dispatch import Arrival, ReplicaView


class Router:
    """Sends each request to a replica. Each simulation gets its own copy, and constructor arguments become options."""

    def route(self, request: Arrival, replicas: Sequence[ReplicaView]) -> int:
        """The index of a replica."""
        raise NotImplementedError


def check_not_negative(**options: float) -> None:
    """Refuses a router's options as its constructor must."""
    for name, value in options.items():
        if not value >= 0:
            raise ValueError(f"{name} must be 0 or more")
