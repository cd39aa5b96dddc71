"""What a router sees of a request and of the replicas, in either mode. Compiled."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any, Final, cast

from kvsim.cache.interface import PrefixCache
from kvsim.cache.paged import PagedCache
from kvsim.cache.radix import RadixCache
from kvsim.cache.records import Records
from kvsim.fleet.errors import RouterError
from kvsim.fleet.replica import Replica
from kvsim_base.compiled import keep_docstring
from kvsim_policies.request import RequestFacts, RequestInfo
from kvsim_traces.blocks import Lane, Request, index_at

_RECENT_REQUESTS: Final = 8  # in sequential mode, load is counted over this many requests for each replica


class Arrival(RequestInfo):
    """A request at the router: a `RequestInfo`, with `prompt_tokens`, `conversation`, `tenant` and the rest.

    `prefix(tokens)` returns a key that is equal for prompts whose first `tokens` are equal, to the block.
    `hittable_tokens` is the most that it can hit: its whole blocks, short of its last token.
    """

    def __init__(self, request: Request, time_ns: int, facts: RequestFacts, block_size: int) -> None:
        super().__init__(request, time_ns, facts)
        self._block_size = block_size
        self._lanes: list[Lane] | None = None

    @property
    def hittable_tokens(self) -> int:
        return (self.prompt_tokens - 1) // self._block_size * self._block_size

    def prefix(self, tokens: int) -> object:
        path = self._path()
        position = max(min(tokens, self.prompt_tokens) // self._block_size - 1, 0)
        return path[index_at(path, position)].id, position

    def _path(self) -> list[Lane]:
        if self._lanes is None:
            self._lanes = self._request.tip.path()
        return self._lanes


class ReplicaView:
    """A replica as a router sees it. Its fields are read-only.

    load                    Requests running or waiting. Sequential mode has no queues, and counts its latest requests.
    running, waiting        The two parts of that. In sequential mode all count as waiting.
    kv_use                  The share of the GPU's pool that running requests hold, from 0 to 1.
    capacity_tokens         The size of that pool.
    routed                  Requests sent to it so far.
    cached_tokens(request)  What a request would hit there now, in any tier. Asking does not count as a use.
    ago(delay_ms)           The replica as it was that long ago, with all these fields. Ask anew for each request.
    """

    _dispatcher: Dispatcher
    _look_back: Callable[[float], ReplicaView]

    def __init__(self, cache: PrefixCache, replica: Replica | None) -> None:
        self._routed = 0
        self._recent = 0
        self._cache = cache
        self._replica = replica

    @property
    def routed(self) -> int:
        return self._routed

    @property
    def load(self) -> int:
        return self.running + self.waiting

    @property
    def running(self) -> int:
        return 0 if self._replica is None else len(self._replica.scheduler.running)

    @property
    def waiting(self) -> int:
        return self._recent if self._replica is None else self._replica.scheduler.waiting_count()

    @property
    def kv_use(self) -> float:
        self._catch_up()
        return self._cache.used_blocks() / _total_blocks(self._cache)

    @property
    def capacity_tokens(self) -> int:
        return _total_blocks(self._cache) * self._dispatcher._block_size

    def cached_tokens(self, request: Arrival) -> int:
        self._catch_up()
        return self._cache.cached_tokens(request._request, request._path())

    def ago(self, delay_ms: Any) -> ReplicaView:
        return self._look_back(delay_ms) if delay_ms else self

    def _catch_up(self) -> None:
        if self._replica is not None:
            self._replica.catch_up(self._dispatcher.now_ns)


class Dispatcher:
    """Asks a router where each request goes, checks the answer, and records it."""

    def __init__(
        self,
        route: Callable[..., Any],
        views: list[ReplicaView],
        facts: RequestFacts,
        block_size: int,
        records: Records,
    ) -> None:
        self._chosen = records.column("replica") if len(views) > 1 else []
        self._route = route
        self._views = views
        self._shown = tuple(views)
        self._facts = facts
        self._block_size = block_size
        self._recent: deque[ReplicaView] = deque()
        self.now_ns = 0  # the time at which the views show the replicas
        for view in views:
            view._dispatcher = self

    def follow(self, leader: Dispatcher) -> None:
        """From now on, repeats the choices that another dispatcher has made, and asks no router."""
        chosen = leader._chosen
        self._route = lambda request, _: chosen[request.index]

    def dispatch(self, request: Request, now_ns: int) -> int:
        views, self.now_ns = self._views, now_ns
        if len(views) == 1:
            return 0
        answer = self._route(Arrival(request, now_ns, self._facts, self._block_size), self._shown)
        index: int = answer if isinstance(answer, int) else int(answer) if hasattr(answer, "__index__") else -1
        if not 0 <= index < len(views):
            raise RouterError(f"route returned {answer!r}; it must return a replica's index, 0 to {len(views) - 1}")
        self._chosen[request.index] = index
        view = views[index]
        view._routed += 1
        view._recent += 1
        self._recent.append(view)
        if len(self._recent) > _RECENT_REQUESTS * len(views):
            self._recent.popleft()._recent -= 1
        return index


def _total_blocks(cache: PrefixCache) -> int:
    return cache.pool.capacity_blocks if isinstance(cache, PagedCache) else cast(RadixCache, cache).capacity_blocks


keep_docstring(Arrival)
keep_docstring(ReplicaView)
