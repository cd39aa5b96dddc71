"""The online cache for a lower tier, in which a chunk is pinned only while it is copied."""

from collections.abc import Hashable, Iterable
from typing import Any

from kvsim.adapters.online.cache import OnlineCache, OutOfStepError
from kvsim.adapters.online.requests import LiveRequest
from kvsim.cache.tiers.chunk_pool import ChunkPool
from kvsim.cache.tiers.chunk_store import ChunkStore, Visit
from kvsim.cache.watch import NOBODY
from kvsim_policies.contract import Context, Policy
from kvsim_policies.run import Release, Run
from kvsim_policies.support.spans import Span, spans_of
from kvsim_traces.blocks import Lane, index_at


class OnlineChunks(OnlineCache[ChunkPool]):
    """A chunk's hash is its handle too. Chunks that the cache does not hold are ignored wherever they are named."""

    def __init__(self, policy: Policy, context: Context, **limits: int) -> None:
        super().__init__(ChunkPool, policy, context, **limits)
        self._store = ChunkStore(self.pool, None, store_threshold=1)  # the server applies its threshold itself
        self._visits: dict[LiveRequest, Visit] = {}
        self._places: dict[Hashable, tuple[int, Lane]] = {}
        self._keys: dict[tuple[int, Lane], Hashable] = {}
        self._users: dict[Hashable, int] = {}  # the index of the request that last stored or reused a chunk

    def admit(self, request: LiveRequest) -> None:
        self._visits[request] = Visit(request.info.index)
        self._path(request, 0)
        self.policy.on_admit(request.info)

    def store(self, request: LiveRequest, positions: list[int]) -> None:
        """Adds a request's chunks, for which there is room. They stay pinned until `unpin`."""
        path = self._path(request, max(positions) + 1)
        keys = [request.hashes[position] for position in sorted(positions)]
        for key, position in zip(keys, sorted(positions), strict=True):
            self._places[key] = place = position, path[index_at(path, position)]
            self._keys[place] = key
            self._users[key] = request.info.index
        spans = self._spans(keys)
        if len(keys) > self.pool.empty_blocks or self.pool.find(spans):
            raise OutOfStepError("the server stored chunks that kvsim holds already, or has no room for")
        transfer = self._store.offer(self._visits[request], spans, [])
        assert transfer is not None
        self.pin(keys)  # in the transfer's place, since the server reports the end of each chunk's copy
        self._store.land(transfer)

    def reuse(self, request: LiveRequest, keys: Iterable[Hashable]) -> None:
        """A request loads these chunks, or offers them and finds them present."""
        if held := [key for key in keys if key in self._places]:
            self._users.update(dict.fromkeys(held, request.info.index))
            self._store.offer(self._visits[request], self._spans(held), [])

    def pin(self, keys: Iterable[Hashable]) -> None:
        self.pool.hold(self.pool.find(self._spans(keys)))

    def unpin(self, keys: Iterable[Hashable]) -> None:
        by_user: dict[int, list[Hashable]] = {}
        for key in keys:
            if key in self._users:
                by_user.setdefault(self._users[key], []).append(key)
        for index, used in by_user.items():
            self.pool.let_go(self.pool.find(self._spans(used)), index)

    def evict(self, chunks: int, spared: list[Hashable]) -> None:
        """Leaves this many victims, or none if too few chunks are idle and not spared."""
        pool = self.pool
        self.pin(spared)
        if (wanted := pool.empty_blocks + chunks) <= pool.free_blocks:
            pool.take(wanted, NOBODY)
            pool.give_back(wanted)
        self.unpin(spared)

    def finish(self, request: LiveRequest, offered_chunks: int, output_tokens: int, stop_reason: str | None) -> None:
        info, path = request.info, self._path(request, len(request.hashes))
        self._requests.set_stop_reason(info.index, stop_reason)
        tokens, lookup = (info.prompt_tokens, output_tokens), self._requests.lookup
        release = Release(info.index, path.copy(), offered_chunks, *tokens, self.pool.free_blocks, lookup)
        self._store.finish(self._visits.pop(request), spans_of(path, 0, request.named_blocks), release)
        self.leave(request)

    def _pop_handles(self, run: Run, lo: int, hi: int) -> list[Any]:
        keys = [self._keys.pop((position, run.lane)) for position in range(lo, hi)]
        for key in keys:
            del self._places[key], self._users[key]
        return keys

    def _spans(self, keys: Iterable[Hashable]) -> list[Span]:
        spans: list[Span] = []
        places = [self._places[key] for key in keys if key in self._places]
        for position, lane in sorted(places, key=lambda place: (place[1].id, place[0])):  # a parent's id is lower
            if spans and spans[-1].lane is lane and spans[-1].hi == position:
                spans[-1].hi += 1
            else:
                spans.append(Span(lane, position, position + 1))
        return spans
