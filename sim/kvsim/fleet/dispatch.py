"""What a router sees of a request and of the replicas, in either mode. Compiled."""

from collections import deque
from collections.abc import Callable
from typing import Any, Final

from kvsim.cache.offload import Offload
from kvsim.cache.pool import BlockPool
from kvsim.fleet.replica import Replica
from kvsim_traces.blocks import Lane, Request, index_at

_RECENT_A_REPLICA: Final = 8


class RouterError(RuntimeError):
    """A router broke the contract."""


class Arrival:
    """A request at the router. Its output length is not known yet."""

    def __init__(self, request: Request, block_size: int, conversation: int, time_ns: int) -> None:
        self.index = request.index
        self.prompt_tokens = request.prompt_tokens
        self.conversation: int | None = conversation if conversation >= 0 else None
        self.time_s = time_ns / 1e9
        self._time_ns = time_ns
        self._block_size = block_size
        self._tip = request.tip
        self._lanes: list[Lane] = []

    def prefix(self, tokens: int) -> object:
        """A key that is equal for prompts whose first `tokens` are, to the block."""
        position = max(min(tokens, self.prompt_tokens) // self._block_size - 1, 0)
        return self._path()[index_at(self._path(), position)].id, position

    def _path(self) -> list[Lane]:
        if not self._lanes:
            self._lanes = self._tip.path()
        return self._lanes


class ReplicaView:
    def __init__(self, pool: BlockPool, offload: Offload | None, replica: Replica | None) -> None:
        self.routed = 0  # requests sent to it so far
        self._recent = 0
        self._pool = pool
        self._offload = offload
        self._replica = replica

    @property
    def load(self) -> int:
        """Requests running or waiting. The sequential mode has no queues, and counts its share of the latest."""
        replica = self._replica
        return self._recent if replica is None else len(replica.scheduler.running) + len(replica.scheduler.waiting)

    def cached_tokens(self, request: Arrival) -> int:
        """What the request would hit here now, in any tier. Asking is no use of the blocks."""
        if self._replica is not None:
            self._replica.catch_up(request._time_ns)
        size = request._block_size
        path, limit = request._path(), (request.prompt_tokens - 1) // size
        self._pool.now_ns = request._time_ns
        end = self._pool.match(path, 0, limit)
        if self._pool.states is not None:
            end = self._pool.states.deepest(path, end)
        return (end if self._offload is None else self._offload.find(path, end, limit).disk) * size


class Dispatcher:
    def __init__(
        self, route: Callable[..., Any], views: list[ReplicaView], block_size: int, conversations: list[int]
    ) -> None:
        self.chosen = [0] * len(conversations)  # by request
        self._route = route
        self._views = views
        self._shown = tuple(views)
        self._block_size = block_size
        self._conversations = conversations
        self._recent: deque[ReplicaView] = deque()

    def dispatch(self, request: Request, now_ns: int) -> int:
        views = self._views
        if len(views) == 1:
            return 0
        arrival = Arrival(request, self._block_size, self._conversations[request.index], now_ns)
        answer = self._route(arrival, self._shown)
        index: int = answer if isinstance(answer, int) else int(answer) if hasattr(answer, "__index__") else -1
        if not 0 <= index < len(views):
            raise RouterError(f"route returned {answer!r}; it must return a replica's index, 0 to {len(views) - 1}")
        self.chosen[request.index] = index
        view = views[index]
        view.routed += 1
        view._recent += 1
        self._recent.append(view)
        if len(self._recent) > _RECENT_A_REPLICA * len(views):
            self._recent.popleft()._recent -= 1
        return index
