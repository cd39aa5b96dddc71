"""Runs one scenario on one trace."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kvsim.cache.checkpoints import CheckpointCache
from kvsim.cache.offload import Offload
from kvsim.cache.radix import RadixCache
from kvsim.cache.sequential import UNSERVABLE, SequentialPool
from kvsim.deployment.replay_input import ReplayInput
from kvsim.engines import marconi_policy
from kvsim.fleet.dispatch import ReplicaView
from kvsim.fleet.replica import Replica
from kvsim.scheduling.job import NEVER, Log
from kvsim.scheduling.vllm import Scheduler
from kvsim.simulation.assembly import Assembly, links_of
from kvsim.simulation.scenario import Scenario
from kvsim_base.errors import InputError
from kvsim_base.garbage import collect_newest, gc_paused
from kvsim_traces.blocks import Request
from kvsim_traces.trace import Column

Progress = Callable[[int], None]
"""Takes the number of requests done so far."""
_SLICE_REQUESTS = 256


@dataclass
class Outcome:
    """What a simulation leaves: a column for each thing recorded of every request, and counts for the whole run."""

    requests: dict[str, Column]
    totals: dict[str, float] = field(default_factory=dict)
    timeline: dict[str, Any] = field(default_factory=dict)


def simulate(workload: ReplayInput, scenario: Scenario, progress: Progress = lambda _: None) -> Outcome:
    settings = scenario.settings
    by_engine = {"vllm": _sequential, "sglang": _sglang, "marconi": _marconi}

    def between_slices(done: int) -> None:
        collect_newest()  # a user's policy may make cycles
        progress(done)

    with gc_paused():
        run = _serving if settings.mode == "serving" else by_engine[settings.engine]
        outcome = run(workload, scenario, between_slices)
    if settings.token_eviction:
        uncapped = _serving(
            workload, Scenario(settings.changed(token_eviction=None)), lambda _: progress(len(workload.trace))
        )
        outcome.requests["uncapped_hit_tokens"] = uncapped.requests["hit_tokens"]
    return outcome


def ceiling_tokens(workload: ReplayInput, scenario: Scenario) -> Column:
    """The hits of one unlimited cache that takes the requests one at a time."""
    settings, known = scenario.settings, workload.ceilings
    rules = settings.engine if settings.model.mamba_layers else "any"  # without states, all engines agree
    if rules == "any" and rules not in known:
        known[rules] = np.array(workload.blocks.unlimited_hits())
    elif rules not in known:
        unlimited = settings.changed(
            policy="lru", capacity="unlimited", mode="sequential", token_eviction=None, replicas=1
        )
        known[rules] = simulate(workload, Scenario(unlimited)).requests["hit_tokens"]
    return known[rules]


def _one_by_one(workload: ReplayInput, serve: Callable[[Request], int], progress: Progress) -> Outcome:
    requests = workload.blocks.requests
    hits: list[int] = []
    for start in range(0, len(requests), _SLICE_REQUESTS):
        # Not `map`, which would take a policy's StopIteration for the end of the requests.
        hits += [serve(request) for request in requests[start : start + _SLICE_REQUESTS]]
        progress(len(hits))
    hit_tokens = np.array(hits, np.int64)
    return Outcome({"hit_tokens": np.maximum(hit_tokens, 0), "unservable": hit_tokens == UNSERVABLE})


def _sglang(workload: ReplayInput, scenario: Scenario, progress: Progress) -> Outcome:
    policy = Assembly(workload, scenario).started(scenario.settings.policy.new(), scenario.capacity_blocks)
    cache = RadixCache(scenario.settings.block_size, scenario.capacity_blocks, policy)
    outcome = _one_by_one(workload, cache.serve, progress)
    outcome.totals["evicted_blocks"] = cache.evicted_blocks
    return outcome


def _marconi(workload: ReplayInput, scenario: Scenario, progress: Progress) -> Outcome:
    if not workload.trace.answers_recur:
        raise InputError(
            f"{workload.trace.origin.name}: --engine marconi stores a state after each answer, and this trace does not "
            "hold the answers; use one of token ids (input_tokens, output_tokens), or --engine vllm"
        )
    if policy := marconi_policy(scenario.settings.policy.new()):
        Assembly(workload, scenario).started(policy, scenario.capacity_blocks)
    sizes = scenario.capacity_bytes, scenario.settings.model.state_bytes, scenario.block_bytes
    outcome = _one_by_one(workload, CheckpointCache(workload.blocks.requests, *sizes, policy).serve, progress)
    outcome.totals |= {"alpha": policy.alpha or 0.0} if policy else {}
    return outcome


def _sequential(workload: ReplayInput, scenario: Scenario, progress: Progress) -> Outcome:
    assembly = Assembly(workload, scenario)
    caches = [SequentialPool(scenario.settings.block_size, pool, offload) for pool, offload in assembly.caches()]
    if len(caches) == 1:
        outcome = _one_by_one(workload, caches[0].serve, progress)
    else:
        dispatcher = assembly.dispatcher([ReplicaView(cache.pool, cache.offload, None) for cache in caches])
        outcome = _one_by_one(workload, lambda r: caches[dispatcher.dispatch(r, r.arrival_ns)].serve(r), progress)
        outcome.requests["replica"] = np.array(dispatcher.chosen)
    if offloads := [cache.offload for cache in caches if cache.offload]:
        for name in ("cpu_hit_tokens", "disk_hit_tokens"):
            outcome.requests[name] = column = np.zeros(len(workload.trace), np.int64)
            for cache in caches:
                column[list(getattr(cache, name))] = list(getattr(cache, name).values())
        outcome.totals |= _traffic(offloads, scenario, None)
    return outcome


def _serving(workload: ReplayInput, scenario: Scenario, progress: Progress) -> Outcome:
    from kvsim.fleet.cluster import SAMPLED, Cluster  # importing SimPy takes as long as several sequential replays

    settings, blocks, assembly = scenario.settings, workload.blocks, Assembly(workload, scenario)
    log, cost, caches = Log(len(workload.trace)), scenario.step_cost(), assembly.caches()
    replicas = [
        Replica(Scheduler(blocks, pool, offload, scenario.rules(cost), log), cost, settings.decode_jump)
        for pool, offload in caches
    ]
    dispatcher = assembly.dispatcher([ReplicaView(r.pool, r.scheduler.offload, r) for r in replicas])
    cluster = Cluster(replicas, dispatcher, blocks.requests, workload.next_turns, log)
    cluster.run(progress)

    columns = log.columns(scenario.offloads) | ({"replica": dispatcher.chosen} if len(replicas) > 1 else {})
    requests = {name: np.array(column, np.int64) for name, column in columns.items()}
    requests["unservable"] = requests["finish_ns"] == NEVER
    totals: dict[str, float] = {
        "steps": sum(replica.pool.step for replica in replicas),
        "peak_blocks": max(replica.peak_blocks for replica in replicas),
        "peak_running": max(replica.peak_running for replica in replicas),
    }
    if offloads := [offload for _, offload in caches if offload]:
        totals |= _traffic(offloads, scenario, int(requests["finish_ns"].max()))
    time_ns, *sums = np.array(cluster.samples).T
    return Outcome(requests, totals, dict(zip(SAMPLED, [time_ns, *(x / len(replicas) for x in sums)], strict=True)))


def _traffic(offloads: list[Offload], scenario: Scenario, last_finish_ns: int | None) -> dict[str, float]:
    totals: dict[str, float] = {}
    for name, links in links_of(offloads).items():
        totals[f"{name}_bytes"] = sum(link.moved_blocks for link in links) * scenario.block_bytes
        if last_finish_ns is not None:
            span_ns = max(last_finish_ns, 1, *(link.free_at_ns for link in links))
            totals[f"{name}_link_use"] = sum(link.busy_ns for link in links) / (span_ns * len(links))
    return totals
