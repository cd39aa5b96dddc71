"""Runs one scenario on one trace."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kvsim.cache.interface import UNSERVABLE, PrefixCache
from kvsim.cache.records import NEVER
from kvsim.cache.watch import Eviction
from kvsim.config.settings import SETTINGS
from kvsim.deployment.assembly import Assembly
from kvsim.deployment.replay_input import ReplayInput
from kvsim.fleet.dispatch import ReplicaView
from kvsim.fleet.past import Rerun, open_past
from kvsim.fleet.sequential import SequentialFleet
from kvsim.simulation.scenario import Scenario
from kvsim_base.garbage import collect_newest, gc_paused
from kvsim_policies.contract import OfflinePolicy
from kvsim_traces.trace import Column

Progress = Callable[[int], None]
"""Takes the number of requests done so far."""
_SLICE_REQUESTS = 256


@dataclass
class Outcome:
    """What a simulation leaves: a column for each thing recorded of every request, and figures for the whole."""

    requests: dict[str, Column]
    totals: dict[str, float] = field(default_factory=dict)
    timeline: dict[str, Any] = field(default_factory=dict)
    evictions: list[Eviction] = field(default_factory=list)
    """Of the blocks of a watched request, in order."""


def simulate(replay: ReplayInput, scenario: Scenario, progress: Progress = lambda _: None) -> Outcome:
    def between_slices(requests_done: int) -> None:
        collect_newest()  # a user's policy may make cycles
        progress(requests_done * len(replay.measured) // len(replay.trace))

    settings = scenario.settings
    with gc_paused():
        outcome = (_serving if settings.mode == "serving" else _sequential)(replay, scenario, between_slices)
    if settings.token_eviction:
        uncapped = _serving(
            replay, Scenario(settings.changed(token_eviction=None)), lambda _: progress(len(replay.measured))
        )
        outcome.requests["uncapped_hit_tokens"] = uncapped.requests["hit_tokens"]
    return outcome


def ceiling_tokens(replay: ReplayInput, scenario: Scenario) -> Column:
    """The hits of one unlimited cache that takes the requests one at a time."""
    return _ceilings(replay, scenario)[replay.measured]


def _ceilings(replay: ReplayInput, scenario: Scenario) -> Column:
    """The same for all the requests that are simulated."""
    settings, known = scenario.settings, replay.ceilings
    if scenario.memory.is_uniform and not settings.model.mamba_layers:  # then all engines agree
        if "any" not in known:
            known["any"] = np.array(replay.blocks.unlimited_hits())
        return known["any"]
    has_groups = not scenario.memory.is_uniform
    under_lru = settings.basic().changed(policy="lru", cpu_policy="lru")  # an offline policy would ask for this ceiling
    unlimited = under_lru.changed(capacity="unlimited", hybrid_kv_cache_manager=has_groups)
    rules = tuple(value for name, value in unlimited.plain().items() if not SETTINGS[name].unmet(unlimited))
    if rules not in known:
        known[rules] = simulate(replay, Scenario(unlimited)).requests["hit_tokens"]
    return known[rules]


def _sequential(replay: ReplayInput, scenario: Scenario, progress: Progress) -> Outcome:
    assembly, requests = _assembly(replay, scenario), replay.blocks.requests
    caches = _caches(assembly, scenario)
    serve_all = caches[0].serve_all
    if len(caches) > 1:
        fleet = _sequential_fleet(assembly, caches)
        open_past(fleet.views, lambda: _sequential_rerun(replay, scenario))
        serve_all = fleet.serve_all
    hits: list[int] = []
    for start in range(0, len(requests), _SLICE_REQUESTS):
        hits += serve_all(requests[start : start + _SLICE_REQUESTS])
        progress(len(hits))
    hit_tokens = np.fromiter(hits, np.int64, len(hits))
    columns = {"hit_tokens": np.maximum(hit_tokens, 0), "unservable": hit_tokens == UNSERVABLE}
    return Outcome(
        columns | _recorded(assembly), _totals(caches) | assembly.traffic(None), evictions=assembly.evictions
    )


def _caches(assembly: Assembly, scenario: Scenario) -> list[PrefixCache]:
    return [scenario.engine.cache(assembly, replica) for replica in range(scenario.settings.fleet_size)]


def _sequential_fleet(assembly: Assembly, caches: list[PrefixCache]) -> SequentialFleet:
    views = [ReplicaView(cache, None) for cache in caches]
    return SequentialFleet(caches, views, assembly.dispatcher(views), assembly.replay.blocks.requests, assembly.clock)


def _sequential_rerun(replay: ReplayInput, scenario: Scenario) -> Rerun:
    assembly = _assembly(replay, scenario)
    fleet = _sequential_fleet(assembly, _caches(assembly, scenario))
    return Rerun(fleet.views, fleet.run_until)


def _serving(replay: ReplayInput, scenario: Scenario, progress: Progress) -> Outcome:
    from kvsim.fleet.cluster import SAMPLED  # importing SimPy takes as long as several sequential replays
    from kvsim.simulation.fleets import serving_fleet

    assembly = _assembly(replay, scenario)
    cluster, replicas, views, tier_assembly = serving_fleet(assembly, scenario)
    open_past(views, lambda: _serving_rerun(replay, scenario))
    cluster.run(progress)

    requests = _recorded(assembly)
    requests["unservable"] = requests["finish_ns"] == NEVER
    totals = _totals([replica.scheduler.prefix_cache for replica in replicas]) | {
        "steps": sum(replica.steps for replica in replicas),
        "peak_blocks": max(replica.peak_blocks for replica in cluster.sampled),
        "peak_running": max(replica.peak_running for replica in cluster.sampled),
    }
    totals |= tier_assembly.traffic(int(requests["finish_ns"].max()))
    time_ns, *sums = np.array(cluster.samples).T
    timeline = dict(zip(SAMPLED, [time_ns, *(x / len(cluster.sampled) for x in sums)], strict=True))
    return Outcome(requests, totals, timeline, assembly.evictions)


def _serving_rerun(replay: ReplayInput, scenario: Scenario) -> Rerun:
    from kvsim.simulation.fleets import serving_fleet

    fleet = serving_fleet(_assembly(replay, scenario), scenario)
    fleet.cluster.start()
    return Rerun(fleet.views, fleet.cluster.run_until)


def _assembly(replay: ReplayInput, scenario: Scenario) -> Assembly:
    """Works out first what an offline policy must be told, and the trace alone does not say."""
    settings, assembly = scenario.settings, Assembly(replay, scenario)
    if any(isinstance(plugin.prototype, OfflinePolicy) for plugin in settings.plugins()):
        if settings.mode == "serving" and replay.next_turns:
            assembly.expected_order = _rehearsed(replay, scenario)
        if not scenario.memory.is_uniform:
            assembly.resume_tokens = _ceilings(replay, scenario)
    return assembly


def _rehearsed(replay: ReplayInput, scenario: Scenario) -> list[int]:
    """A closed loop's arrivals depend on the simulation itself. Their order under LRU is the best guess at hand."""
    under_lru = Scenario(scenario.settings.changed(policy="lru", cpu_policy="lru"))
    arrival_ns = _serving(replay, under_lru, lambda _: None).requests["arrival_ns"]
    order = np.lexsort((arrival_ns, arrival_ns == NEVER))  # those of the tail that were not needed come last
    return [int(index) for index in order]


def _recorded(assembly: Assembly) -> dict[str, Column]:
    return {name: np.fromiter(column, np.int64, len(column)) for name, column in assembly.records.columns.items()}


def _totals(caches: list[PrefixCache]) -> dict[str, float]:
    """Adds up the caches' own figures, once each has accounted for all its blocks."""
    totals: dict[str, float] = {}
    for cache in caches:
        cache.check()
        totals |= {name: totals.get(name, 0) + value for name, value in cache.totals().items()}
    return totals
