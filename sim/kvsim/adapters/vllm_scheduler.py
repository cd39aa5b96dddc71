"""The class for `vllm serve --scheduler-cls`: vLLM's own scheduler, on a pool whose victims a policy chooses."""

import time
from typing import Any

from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler

from kvsim.adapters.deployed import GPU_VARIABLE, Deployed, warn_if_untested
from kvsim.adapters.vllm_pool import SteeredPool
from kvsim.adapters.vllm_requests import LOG


class PolicyScheduler(Scheduler):
    """Runs the policy that `KVSIM_POLICY` names."""

    clock = staticmethod(time.monotonic_ns)

    def __new__(cls, vllm_config: Any, *args: Any, **keywords: Any) -> "PolicyScheduler":
        """vLLM takes the class that it is given whether or not scheduling is async, so the choice is made here."""
        if vllm_config.scheduler_config.async_scheduling:
            cls = type(f"Async{cls.__name__}", (cls, AsyncScheduler), {})
        return object.__new__(cls)

    def __init__(self, *args: Any, **keywords: Any) -> None:
        warn_if_untested("vllm", LOG)
        deployed = Deployed.from_environment(GPU_VARIABLE)
        super().__init__(*args, **keywords)
        self.steered_pool = SteeredPool(self.kv_cache_manager, self.requests, deployed, self.clock)

    def add_request(self, request: Any) -> None:
        super().add_request(request)
        if self.requests.get(request.request_id) is request:  # and not a further piece of a streamed prompt
            self.steered_pool.arrive(request)

    def schedule(self, *args: Any, **keywords: Any) -> Any:
        self.steered_pool.start_step()
        return super().schedule(*args, **keywords)

    def reset_prefix_cache(self, *args: Any, **keywords: Any) -> Any:
        answer = super().reset_prefix_cache(*args, **keywords)
        pool = self.kv_cache_manager.block_pool
        if pool.get_usage() == 0 and not len(pool.cached_block_hash_to_block):  # `answer` also covers the connector
            self.steered_pool.start_afresh()
        return answer

    def _free_request(self, request: Any, *args: Any, **keywords: Any) -> Any:
        self.steered_pool.finish(request)
        return super()._free_request(request, *args, **keywords)
