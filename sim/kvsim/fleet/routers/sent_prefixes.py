"""An approximate prefix index: what a router can tell of the caches from the prompts that it has sent."""

from collections.abc import Sequence

from kvsim.fleet.dispatch import Arrival, ReplicaView
from kvsim.fleet.routers.prefix_lru import PrefixLru


class SentPrefixes:
    """Remembers the latest prompts for each replica, up to `memory_tokens`, or with 0 up to its pool's size."""

    def __init__(self, memory_tokens: int) -> None:
        self._memory_tokens = memory_tokens
        self._memories: list[PrefixLru] = []

    def matched_tokens(self, request: Arrival, replicas: Sequence[ReplicaView]) -> list[int]:
        """What the request would hit on each replica, if that held just what is remembered of it."""
        size = request._block_size
        if not self._memories:
            self._memories = [PrefixLru((self._memory_tokens or one.capacity_tokens) // size) for one in replicas]
        path, blocks = request._path(), request.hittable_tokens // size
        return [memory.matched_blocks(path, blocks) * size for memory in self._memories]

    def add(self, request: Arrival, replica: int) -> None:
        """Call this after `matched_tokens`, with the replica that was chosen."""
        self._memories[replica].add(request._path(), request.prompt_tokens // request._block_size)
