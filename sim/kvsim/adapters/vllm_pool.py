"""Lets a policy choose the victims in vLLM's GPU pool, which has no seam for that.

vLLM's own free queue stays in charge. Just before it hands out blocks, the policy's victims are emptied and moved to
its front. So only idle blocks can ever go, and once the hooks are removed the pool is stock vLLM's again.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec

from kvsim.adapters.deployed import FAILURES, Deployed, log_fallback
from kvsim.adapters.online.blocks import Admission, OnlineBlocks
from kvsim.adapters.online.cache import OutOfStepError
from kvsim.adapters.online.requests import LiveRequest
from kvsim.adapters.pool_hooks import hook_in, move_to_front
from kvsim.adapters.vllm_requests import LOG, RequestReader, stop_reason

P = ParamSpec("P")
_FOREIGN_USE = "another part of vLLM, such as a KV connector, holds or frees blocks"


@dataclass(eq=False)
class _Holder:
    """A request's blocks, from one admission until vLLM frees them, which may be some steps after it lets go."""

    request: Any
    admission: Admission
    prompt_blocks: int
    blocks: list[Any]  # vLLM's own list, which grows


def _guarded(method: Callable[Concatenate["SteeredPool", P], None]) -> Callable[Concatenate["SteeredPool", P], None]:
    @functools.wraps(method)
    def guarded(self: "SteeredPool", /, *args: P.args, **keywords: P.kwargs) -> None:
        if self.is_steering:
            try:
                method(self, *args, **keywords)
            except FAILURES as error:
                self.give_up(error)

    return guarded


class SteeredPool:
    """Hooks into a `KVCacheManager`. `requests` is the scheduler's table of them, and `clock` gives nanoseconds."""

    def __init__(self, manager: Any, requests: Mapping[str, Any], deployed: Deployed, clock: Callable[[], int]) -> None:
        self.is_steering = True
        self._requests, self._deployed, self._clock = requests, deployed, clock
        self._start_ns = clock()
        self._reader = RequestReader()
        self.admitted: dict[str, _Holder] = {}  # by request id
        self._unhook: Callable[[], None] = lambda: None
        self._attach(manager)

    @_guarded
    def _attach(self, manager: Any) -> None:
        groups, self._pool = manager.coordinator.single_type_managers, manager.block_pool
        self._group = groups[0]
        if not self._pool.enable_caching:
            self.give_up("prefix caching is off")
        elif [type(group).__name__ for group in groups] != ["FullAttentionManager"]:
            self.give_up("the adapter follows models whose layers are all full attention, in one group")
        elif self._group.block_size != self._pool.hash_block_size:
            self.give_up("the adapter needs one hash for each block")
        else:
            LOG.info(f"kvsim: {self._deployed.plugin} chooses what the GPU pool evicts")
            self._unhook = hook_in(self._pool, self._group, self)
            self.start_afresh()

    @_guarded
    def start_afresh(self) -> None:
        """Starts a new policy on an empty pool."""
        context = self._deployed.context(self._pool.get_num_free_blocks(), self._group.block_size)
        self._cache = OnlineBlocks(self._deployed.plugin.new(), context)
        self._live: dict[Any, LiveRequest] = {}
        self.admitted.clear()
        self._leaving: dict[int, _Holder] = {}  # by the id of its last block, which no other request shares
        self._answers: dict[_Holder, int] = {}  # cached blocks that the online cache has not been told of yet

    def give_up(self, cause: BaseException | str) -> None:
        self.is_steering = False
        self._unhook()
        log_fallback(LOG, self._deployed.plugin, "the GPU pool", cause)

    # What the scheduler reports.

    @_guarded
    def start_step(self) -> None:
        pool = self._cache.pool
        pool.step += 1
        if pool.free_blocks != self._pool.get_num_free_blocks():
            raise OutOfStepError(_FOREIGN_USE)
        self._read_clock()

    @_guarded
    def arrive(self, request: Any) -> None:
        self._read_clock()
        self._announce(request)

    @_guarded
    def finish(self, request: Any) -> None:
        """Forgets a request that ends while it waits. One that holds blocks is forgotten when they are freed."""
        if request in self._live:
            self._forget_if_done(request)

    # What the pool reports.

    @_guarded
    def admit(self, request_id: str) -> None:
        request, hits = self._requests[request_id], self._group.req_to_blocks[request_id]
        live = self._announce(request)
        if self._answers and self._cache.cached_blocks(live, len(hits)) < len(hits):
            self._store_answers()
        admission = self._cache.admit(live, len(hits))
        prompt_blocks = live.info.prompt_tokens // self._cache.block_size
        self.admitted[request_id] = _Holder(request, admission, prompt_blocks, hits)
        if self._cache.hits(admission) != hits:
            raise OutOfStepError("vLLM found other blocks for a request than kvsim did")

    @_guarded
    def take(self, blocks: int) -> None:
        self._cache.take(blocks)
        if self._cache.pool.empty_blocks:
            self._empty_victims()
        else:  # all are about to be handed out, which empties them
            for victims in self._cache.take_victims():
                move_to_front(self._pool.free_block_queue, victims[::-1])

    @_guarded
    def store(self, call: dict[str, Any], new_hashes: int) -> None:
        """Keeps an answer's blocks back until they matter, so that they form one run, as in a simulation."""
        holder, lo, hi = self.admitted[call["request"].request_id], call["num_cached_blocks"], call["num_full_blocks"]
        if new_hashes < hi - lo:
            self._store_answers()  # of two copies the older is hit, so their order matters
        elif lo >= holder.prompt_blocks:
            self._answers[holder] = hi
            return
        self._cache.store(holder.admission, holder.blocks, hi)

    @_guarded
    def let_go(self, request_id: str) -> None:
        if holder := self.admitted.pop(request_id, None):
            self._leaving[holder.blocks[-1].block_id] = holder

    @_guarded
    def release(self, last_first: list[Any]) -> None:
        if not last_first:
            return
        if (holder := self._leaving.pop(last_first[0].block_id, None)) is None:
            raise OutOfStepError(_FOREIGN_USE)
        request = holder.request
        if holder in self._answers:
            self._cache.store(holder.admission, holder.blocks, self._answers.pop(holder))
        self._cache.pool.clock.now_ns = self._clock() - self._start_ns
        self._cache.release(holder.admission, len(last_first), request.num_output_tokens, stop_reason(request))
        self._empty_victims()
        if request.is_finished():
            self._forget_if_done(request)

    def _forget_if_done(self, request: Any) -> None:
        holders = [*self._leaving.values(), self.admitted.get(request.request_id)]
        if not any(holder and holder.request is request for holder in holders):
            self._cache.leave(self._live.pop(request))

    def _announce(self, request: Any) -> LiveRequest:
        if request not in self._live:
            self._live[request] = self._reader.announce(request, request.block_hashes, self._cache)
        return self._live[request]

    def _store_answers(self) -> None:
        for holder, cached_blocks in self._answers.items():
            self._cache.store(holder.admission, holder.blocks, cached_blocks)
        self._answers.clear()

    def _read_clock(self) -> None:
        self._cache.set_time(self._clock() - self._start_ns)
        self._empty_victims()

    def _empty_victims(self) -> None:
        for victims in self._cache.take_victims():
            move_to_front(self._pool.free_block_queue, victims[::-1])
            for block in victims:
                self._pool._maybe_evict_cached_block(block)
