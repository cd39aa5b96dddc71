"""Runs requests through vLLM with kvsim's adapters in it, on the clock of the replay."""

import os
from unittest import mock

from kvsim.adapters.deployed import CPU_VARIABLE, GPU_VARIABLE
from kvsim.adapters.launch import SCHEDULER_CLASS, TIER_OPTIONS
from kvsim.adapters.vllm_scheduler import PolicyScheduler
from kvsim.adapters.vllm_tier import TierCachePolicy

from . import vllm_engine


def start(rows, setup, policy=None, cpu_policy=None):
    """Returns an engine and its worker. A cache without a policy is stock vLLM's."""
    workers = []

    def adjust(config, worker):
        workers.append(worker)
        if policy:
            config.scheduler_config.scheduler_cls = SCHEDULER_CLASS
        if cpu_policy:
            config.kv_transfer_config.kv_connector_extra_config.update(TIER_OPTIONS)

    clock = staticmethod(lambda: workers[0].now_ms * 10**6)
    with (
        mock.patch.dict(os.environ, {GPU_VARIABLE: policy or "", CPU_VARIABLE: cpu_policy or ""}),
        mock.patch.object(PolicyScheduler, "clock", clock),
        mock.patch.object(TierCachePolicy, "clock", clock),
    ):
        return vllm_engine.start(rows, setup, adjust)


def has_fallen_back(engine):
    scheduler = engine.scheduler
    tier = scheduler.connector and scheduler.connector.scheduler.manager._policy
    is_pool_lru = isinstance(scheduler, PolicyScheduler) and not scheduler.steered_pool.is_steering
    return is_pool_lru or (isinstance(tier, TierCachePolicy) and tier.follower is None)


def serve(rows, setup, policy=None, cpu_policy=None, falls_back=False):
    """Returns what was noted of each request."""
    engine, worker = start(rows, setup, policy, cpu_policy)
    served, _ = vllm_engine.serve(rows, setup, engine, worker)
    assert has_fallen_back(engine) == falls_back
    return served


def hits_in_sequence(rows, setup, policies):
    """Each policy's hit tokens by request, with one prompt at a time. The pools share the hashing, which is slow."""
    engines = {policy: start(rows, setup, policy) for policy in policies}
    hits = {policy: [] for policy in policies}
    for index, row in enumerate(rows):
        request = vllm_engine.make_request(index, row, setup, *engines[policies[0]])
        for policy, (engine, worker) in engines.items():
            worker.now_ms = row["timestamp"]
            scheduler, manager = engine.scheduler, engine.scheduler.kv_cache_manager
            scheduler.requests[request.request_id] = request
            if policy:
                scheduler.steered_pool.start_step()
            blocks, hit_tokens, _ = manager.get_computed_blocks(request)
            assert manager.allocate_slots(request, request.num_tokens - hit_tokens, hit_tokens, blocks) is not None
            with mock.patch.object(request, "status", type(request.status).FINISHED_STOPPED):
                manager.free(request)
            del scheduler.requests[request.request_id]
            hits[policy].append(hit_tokens)
    assert not any(has_fallen_back(engine) for engine, _ in engines.values())
    return hits
