"""Runs one scenario on one trace."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from kvsim.cache.checkpoints import CheckpointCache
from kvsim.cache.pool import BlockPool
from kvsim.cache.radix import RadixCache
from kvsim.cache.sequential import UNSERVABLE, SequentialPool
from kvsim.cache.states import States
from kvsim.engines import marconi_policy
from kvsim.scenario import Scenario
from kvsim.serving.job import NEVER, Log
from kvsim.serving.replica import Replica
from kvsim.serving.scheduler import Limits, Scheduler
from kvsim.settings import Settings
from kvsim_policies.contract import Context, OfflinePolicy, Policy
from kvsim_policies.support.future import Future, Uses
from kvsim_traces.errors import InputError
from kvsim_traces.trace import Column, Trace

Progress = Callable[[int], None]
"""Takes the number of requests done so far."""
P = TypeVar("P", bound=Policy)
_SLICE_REQUESTS = 256


@dataclass
class Outcome:
    """What a simulation leaves: a column for each thing recorded of every request, and counts for the whole run."""

    requests: dict[str, Column]
    totals: dict[str, float] = field(default_factory=dict)
    timeline: dict[str, Column] = field(default_factory=dict)


class Workload:
    """A trace at one block size and speed, with what its simulations can share."""

    def __init__(self, trace: Trace, settings: Settings) -> None:
        self.key = self.key_of(settings)
        self.trace = trace.head(settings.limit)
        if self.trace.duration_s / settings.speedup > 1e9:
            raise InputError(f"--speedup {settings.speedup:g} stretches the trace past 30 years; raise it")
        self.blocks = self.trace.blocks(settings.block_size, settings.speedup)
        self._ceilings: dict[str, Column] = {}

    @staticmethod
    def key_of(settings: Settings) -> object:
        return settings.limit, settings.block_size, settings.speedup

    @functools.cached_property
    def uses(self) -> Uses:
        return Uses(self.blocks)

    def ceiling_tokens(self, scenario: Scenario) -> Column:
        """The hits of one unlimited cache that takes the requests one at a time."""
        settings = scenario.settings
        rules = settings.engine if settings.model.mamba_layers else "any"  # without states, all engines agree
        if rules == "any" and rules not in self._ceilings:
            self._ceilings[rules] = np.array(self.blocks.unlimited_hits())
        elif rules not in self._ceilings:
            unlimited = settings.changed(policy="lru", capacity="unlimited", mode="sequential", token_eviction=None)
            self._ceilings[rules] = simulate(self, Scenario(unlimited)).requests["hit_tokens"]
        return self._ceilings[rules]


def simulate(workload: Workload, scenario: Scenario, progress: Progress = lambda _: None) -> Outcome:
    settings = scenario.settings
    outcome = (_sequential if settings.mode == "sequential" else _serving)(workload, scenario, progress)
    if settings.token_eviction:
        uncapped = _serving(workload, Scenario(settings.changed(token_eviction=None)), lambda _: None)
        outcome.requests["uncapped_hit_tokens"] = uncapped.requests["hit_tokens"]
    return outcome


def _started(policy: P, workload: Workload, scenario: Scenario) -> P:
    settings = scenario.settings
    policy.context = Context(scenario.capacity_blocks, settings.block_size, settings.seed, settings.model)
    if isinstance(policy, OfflinePolicy):
        policy.future = Future(workload.uses, scenario.capacity_blocks)
    policy.start()
    return policy


def _gpu_pool(workload: Workload, scenario: Scenario) -> BlockPool:
    settings = scenario.settings
    states = States(scenario.state_slots, settings.block_size) if settings.model.mamba_layers else None
    return BlockPool(scenario.capacity_blocks, _started(settings.policy.new(), workload, scenario), states)


def _sequential_cache(workload: Workload, scenario: Scenario) -> SequentialPool | RadixCache | CheckpointCache:
    settings, blocks = scenario.settings, workload.blocks
    if settings.engine == "vllm":
        return SequentialPool(blocks, _gpu_pool(workload, scenario))
    if settings.engine == "sglang":
        return RadixCache(blocks, scenario.capacity_blocks, _started(settings.policy.new(), workload, scenario))
    if not blocks.answers_recur:
        raise InputError(
            f"{workload.trace.origin.name}: --engine marconi stores a state after each answer, and this trace does not "
            "hold the answers; use one of token ids (input_tokens, output_tokens), or --engine vllm"
        )
    policy = marconi_policy(settings.policy.new())
    sizes = scenario.capacity_bytes, settings.model.state_bytes, scenario.block_bytes
    return CheckpointCache(blocks, *sizes, policy and _started(policy, workload, scenario))


def _sequential(workload: Workload, scenario: Scenario, progress: Progress) -> Outcome:
    cache = _sequential_cache(workload, scenario)
    requests = range(len(workload.trace))
    hits: list[int] = []
    for start in requests[::_SLICE_REQUESTS]:
        hits += map(cache.serve, requests[start : start + _SLICE_REQUESTS])
        progress(len(hits))
    hit_tokens = np.array(hits, np.int64)
    outcome = Outcome({"hit_tokens": np.maximum(hit_tokens, 0), "unservable": hit_tokens == UNSERVABLE})
    if isinstance(cache, RadixCache):
        outcome.totals["evicted_blocks"] = cache.evicted_blocks
    if isinstance(cache, CheckpointCache) and cache.policy:
        outcome.totals["alpha"] = cache.policy.alpha or 0.0
    return outcome


def _serving(workload: Workload, scenario: Scenario, progress: Progress) -> Outcome:
    from kvsim.serving.cluster import Cluster  # importing SimPy takes as long as several sequential replays

    settings, blocks = scenario.settings, workload.blocks
    log = Log(len(workload.trace))
    limits = Limits(
        settings.max_num_batched_tokens,
        settings.max_num_seqs,
        int(settings.watermark * (scenario.capacity_blocks + 1)),  # vLLM counts its placeholder block here
        settings.long_prefill_token_threshold,
        settings.reserve_full_isl,
    )
    pool = _gpu_pool(workload, scenario)
    replica = Replica(Scheduler(blocks, pool, limits, log, scenario.cap()), scenario.step_cost(), settings.decode_jump)
    cluster = Cluster(replica, blocks.arrival_ns, log)
    cluster.run(progress)
    requests = {name: np.array(column, np.int64) for name, column in log.columns().items()}
    requests["unservable"] = requests["finish_ns"] == NEVER
    totals: dict[str, float] = {
        "steps": pool.step,
        "peak_blocks": replica.peak_blocks,
        "peak_running": replica.peak_running,
    }
    timeline = dict(zip(("time_ns", "used_blocks", "running", "waiting"), np.array(cluster.samples).T, strict=True))
    return Outcome(requests, totals, timeline)
