"""The `eviction_policy` for the CPU tier of vLLM's `OffloadingConnector`."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from vllm.v1.kv_offload.cpu.policies.lru import LRUCachePolicy

from kvsim.adapters.deployed import CPU_VARIABLE, FAILURES, Deployed, log_fallback, warn_if_untested
from kvsim.adapters.tier_follower import TierFollower, refuse_unfit_for_tier
from kvsim.adapters.vllm_requests import LOG


class TierCachePolicy(LRUCachePolicy):
    """Runs the policy that `KVSIM_CPU_POLICY` names. vLLM's LRU keeps the chunks, and is ready to take over."""

    clock = staticmethod(time.monotonic_ns)

    def __init__(self, cache_capacity: int) -> None:
        warn_if_untested("vllm", LOG)
        super().__init__(cache_capacity)
        self._deployed, self._capacity_chunks = Deployed.from_environment(CPU_VARIABLE), cache_capacity
        refuse_unfit_for_tier(self._deployed)
        self.follower: TierFollower | None = TierFollower(self._deployed, cache_capacity, self.clock)
        LOG.info(f"kvsim: {self._deployed.plugin} chooses what the CPU tier evicts")

    def insert(self, key: bytes, chunk: Any, req_context: Any) -> None:
        super().insert(key, chunk, req_context)
        self._tell(TierFollower.insert, key, req_context)

    def mark_evictable(self, key: bytes) -> None:
        super().mark_evictable(key)
        self._tell(TierFollower.unpin, key)

    def mark_non_evictable(self, key: bytes) -> None:
        super().mark_non_evictable(key)
        self._tell(TierFollower.pin, key)

    def on_request_access(self, keys: Iterable[bytes], req_context: Any) -> None:
        keys = list(keys)
        super().on_request_access(keys, req_context)
        self._tell(TierFollower.access, keys, req_context)

    def on_request_finished(
        self, key_groups: Any, insertion_only_keys: Any, reused_keys: Any, req_context: Any
    ) -> None:
        super().on_request_finished(key_groups, insertion_only_keys, reused_keys, req_context)
        self._tell(TierFollower.finish, req_context)

    def evict(self, n: int, protected: set[bytes]) -> Any:
        def may_go(key: bytes) -> bool:
            return bool(self.chunks[key].ref_cnt == 0 and key not in protected)

        victims = self._tell(TierFollower.choose, n, protected, may_go)
        if self.follower is None:
            return super().evict(n, protected)
        if victims is None:
            return None
        evicted = [(key, self.chunks[key]) for key in victims]
        for key in victims:
            super().remove(key)
        return evicted

    def remove(self, key: bytes) -> None:
        super().remove(key)
        if self.follower is not None:
            self._give_up("a store to the tier failed")

    def clear(self) -> None:
        super().clear()
        if self.follower is not None:
            self.follower = TierFollower(self._deployed, self._capacity_chunks, self.clock)

    def _tell(self, method: Callable[..., Any], *args: Any) -> Any:
        if self.follower is not None:
            try:
                return method(self.follower, *args)
            except FAILURES as error:
                self._give_up(error)
        return None

    def _give_up(self, cause: BaseException | str) -> None:
        self.follower = None
        log_fallback(LOG, self._deployed.plugin, "the CPU tier", cause)
