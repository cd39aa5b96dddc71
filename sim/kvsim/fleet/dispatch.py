"""What a router sees of a request and of the replicas, in either mode. Compiled."""

from collections import deque
from collections.abc import Callable
from typing import Any, Final

from kvsim.cache.interface import PrefixCache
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
    """

    def __init__(self, request: Request, time_ns: int, facts: RequestFacts, block_size: int) -> None:
        super().__init__(request, time_ns, facts)
        self._block_size = block_size
        self._lanes: list[Lane] | None = None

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
    routed                  Requests sent to it so far.
    cached_tokens(request)  What a request would hit there now, in any tier. Asking does not count as a use.
    """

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
        replica = self._replica
        return self._recent if replica is None else len(replica.scheduler.running) + replica.scheduler.waiting_count()

    def cached_tokens(self, request: Arrival) -> int:
        if self._replica is not None:
            self._replica.catch_up(request._time_ns)
        return self._cache.cached_tokens(request._request, request._path())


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

    def dispatch(self, request: Request, now_ns: int) -> int:
        views = self._views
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


keep_docstring(Arrival)
keep_docstring(ReplicaView)
