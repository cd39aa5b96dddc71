"""Runs one scenario on one trace."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from kvsim.cache.pool import BlockPool
from kvsim.cache.sequential import UNSERVABLE, SequentialPool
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
_SLICE_REQUESTS = 256


@dataclass
class Outcome:
    """What a simulation leaves: a column for each thing recorded of every request, and counts for the whole run."""

    requests: dict[str, Column]
    totals: dict[str, int] = field(default_factory=dict)
    timeline: dict[str, Column] = field(default_factory=dict)


class Workload:
    """A trace at one block size and speed, with what its simulations can share."""

    def __init__(self, trace: Trace, settings: Settings) -> None:
        self.key = self.key_of(settings)
        self.trace = trace.head(settings.limit)
        if self.trace.duration_s / settings.speedup > 1e9:
            raise InputError(f"--speedup {settings.speedup:g} stretches the trace past 30 years; raise it")
        self.blocks = self.trace.blocks(settings.block_size, settings.speedup)

    @staticmethod
    def key_of(settings: Settings) -> object:
        return settings.limit, settings.block_size, settings.speedup

    @functools.cached_property
    def uses(self) -> Uses:
        return Uses(self.blocks)

    @functools.cached_property
    def ceiling_tokens(self) -> Column:
        return np.array(self.blocks.unlimited_hits())


def simulate(workload: Workload, scenario: Scenario, progress: Progress = lambda _: None) -> Outcome:
    run = _sequential if scenario.settings.mode == "sequential" else _serving
    return run(workload, scenario, progress)


def _started_policy(workload: Workload, scenario: Scenario) -> Policy:
    settings = scenario.settings
    policy = settings.policy.new()
    policy.context = Context(scenario.capacity_blocks, settings.block_size, settings.seed, settings.model)
    if isinstance(policy, OfflinePolicy):
        policy.future = Future(workload.uses, scenario.capacity_blocks)
    policy.start()
    return policy


def _sequential(workload: Workload, scenario: Scenario, progress: Progress) -> Outcome:
    engine = SequentialPool(workload.blocks, BlockPool(scenario.capacity_blocks, _started_policy(workload, scenario)))
    requests = len(workload.trace)
    hits: list[int] = []
    for start in range(0, requests, _SLICE_REQUESTS):
        hits += engine.replay(start, min(start + _SLICE_REQUESTS, requests))
        progress(len(hits))
    hit_tokens = np.array(hits, np.int64)
    return Outcome({"hit_tokens": np.maximum(hit_tokens, 0), "unservable": hit_tokens == UNSERVABLE})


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
    pool = BlockPool(scenario.capacity_blocks, _started_policy(workload, scenario))
    replica = Replica(Scheduler(blocks, pool, limits, log), scenario.step_cost(), settings.decode_jump)
    cluster = Cluster(replica, blocks.arrival_ns, log)
    cluster.run(progress)
    requests = {name: np.array(column, np.int64) for name, column in log.columns().items()}
    requests["unservable"] = requests["finish_ns"] == NEVER
    totals = {"steps": pool.step, "peak_blocks": replica.peak_blocks, "peak_running": replica.peak_running}
    timeline = dict(zip(("time_ns", "used_blocks", "waiting"), np.array(cluster.samples).T, strict=True))
    return Outcome(requests, totals, timeline)
