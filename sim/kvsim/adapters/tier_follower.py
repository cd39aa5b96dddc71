"""Turns the calls of vLLM's CPU tier, most of which name one chunk, into those of an online cache, which name many."""

from collections.abc import Callable
from itertools import chain, islice
from typing import Any

from kvsim.adapters.deployed import Deployed
from kvsim.adapters.online.cache import OutOfStepError
from kvsim.adapters.online.chunks import OnlineChunks
from kvsim.adapters.online.requests import LiveRequest
from kvsim.adapters.vllm_requests import RequestReader, stop_reason
from kvsim_base.errors import InputError
from kvsim_policies.support.tier_policy import TierPolicy


def refuse_unfit_for_tier(deployed: Deployed) -> None:
    if isinstance(deployed.plugin.prototype, TierPolicy):
        mend = 'vLLM has its own ARC, as "eviction_policy": "arc"'
        raise InputError(f"{deployed.plugin} needs calls that the adapter for the CPU tier does not make; {mend}")


class TierFollower:
    """Collects calls of one kind until another kind comes. A `context` is vLLM's `ReqContext`."""

    _cache: OnlineChunks  # made with the first request, which tells the size of a chunk

    def __init__(self, deployed: Deployed, capacity_chunks: int, clock: Callable[[], int]) -> None:
        self._deployed, self._capacity_chunks, self._clock = deployed, capacity_chunks, clock
        self._start_ns = clock()
        self._reader = RequestReader()
        self._live: dict[str, LiveRequest] = {}
        self._batch: list[Any] = []
        self._batch_kind: object = None  # "pin", "unpin", or the request that stores
        # The seam takes victims only when it asks for them. Until then those that the policy drops unasked wait here.
        self._dropped: dict[bytes, None] = {}

    def insert(self, key: bytes, context: Any) -> None:
        request = self._request(context)
        self._collect(request, context.get_offload_key_position(key) // self._cache.block_size - 1)

    def pin(self, key: bytes) -> None:
        self._collect("pin", key)

    def unpin(self, key: bytes) -> None:
        self._collect("unpin", key)

    def access(self, keys: list[bytes], context: Any) -> None:
        request = self._request(context)
        self._catch_up()
        self._cache.pool.step += 1
        self._cache.reuse(request, keys)

    def finish(self, context: Any) -> None:
        if (status := context._scheduler._req_status.get(context.req_id)) is None:
            return
        live, request = self._request(context), status.req
        self._catch_up()
        offered_chunks = min(
            status.num_offloadable_tokens(request.num_tokens - 1) // self._cache.block_size, len(live.hashes)
        )
        self._cache.finish(live, offered_chunks, request.num_output_tokens, stop_reason(request))
        del self._live[context.req_id]

    def choose(self, chunks: int, protected: set[bytes], may_go: Callable[[bytes], bool]) -> list[bytes] | None:
        """Returns exactly this many victims, or None."""
        self._catch_up()
        victims = list(islice(filter(may_go, self._dropped), chunks))
        if len(victims) < chunks:
            self._cache.evict(chunks - len(victims), list(protected))
            self._note_victims()
            victims = list(islice(filter(may_go, self._dropped), chunks))
        if len(victims) < chunks:
            return None
        for key in victims:
            del self._dropped[key]
        return victims

    def _request(self, context: Any) -> LiveRequest:
        if context.req_id not in self._live:
            # The seam passes neither a request's prefix nor its attributes, so they come from the connector.
            status = context._scheduler._req_status[context.req_id]
            if not hasattr(self, "_cache"):
                self._start(status.config.kv_group_configs)
            self._catch_up()
            live = self._reader.announce(status.req, status.group_states[0].offload_keys, self._cache)
            self._live[context.req_id] = live
            self._cache.admit(live)
        return self._live[context.req_id]

    def _start(self, groups: Any) -> None:
        if [group.manager_cls.__name__ for group in groups] != ["FullAttentionManager"]:
            raise OutOfStepError("the adapter follows models whose layers are all full attention, in one group")
        context = self._deployed.context(self._capacity_chunks, groups[0].tokens_per_chunk)
        self._cache = OnlineChunks(self._deployed.plugin.new(), context)

    def _collect(self, kind: object, item: Any) -> None:
        if kind != self._batch_kind:
            self._catch_up()
            self._batch_kind = kind
        self._batch.append(item)

    def _catch_up(self) -> None:
        """Passes on the batch, at the time when it began, and then reads the clock."""
        if isinstance(self._batch_kind, LiveRequest):
            self._cache.store(self._batch_kind, self._batch)
        elif self._batch_kind == "pin":
            self._cache.pin(self._batch)
        elif self._batch_kind == "unpin":
            self._cache.unpin(self._batch)
        self._batch, self._batch_kind = [], None
        self._cache.set_time(self._clock() - self._start_ns)
        self._note_victims()

    def _note_victims(self) -> None:
        self._dropped.update(dict.fromkeys(chain.from_iterable(self._cache.take_victims())))
