"""What a user should be told of a scenario on one particular trace."""

import numpy as np

from kvsim.cache.records import NEVER
from kvsim.deployment.replay_input import ReplayInput
from kvsim.scheduling.orders import Priority
from kvsim.simulation.result import Serving
from kvsim.simulation.scenario import Scenario
from kvsim_base.notes import Note, warning
from kvsim_policies.contract import OfflinePolicy
from kvsim_traces.trace import Column

_BUSY_FRONT_END = 0.85
_BOTTLENECKS = (
    "The prefill group holds requests up the most; raise --prefill-replicas or --prefill-tp.",
    "The decode group holds requests up the most; raise --replicas or --tp.",
    "The network holds requests up the most; raise --network-gb-per-s, or send less with --decode-router cache-aware.",
)


def trace_notes(replay: ReplayInput, scenario: Scenario) -> list[Note]:
    return [*_foresight(replay, scenario), *_priorities(replay, scenario), *_layer_groups(replay, scenario)]


def front_end_notes(scenario: Scenario, serving: Serving) -> list[Note]:
    """The front end is simulated as a delay, which holds while one process can stream a replica's tokens."""
    tokens_per_s = (serving.output_tokens_per_s or 0) / scenario.settings.fleet_size
    if tokens_per_s * scenario.host.streamed_token_us / 1e6 < _BUSY_FRONT_END:
        return []
    return [
        warning(
            f"one API process streams at most about {1e6 / scenario.host.streamed_token_us:,.0f} tokens a second, "
            "and a replica here needs nearly that or more. No backlog is simulated; serve with --api-server-count."
        )
    ]


def bottleneck_note(requests: dict[str, Column]) -> Note:
    """Names the stage of a disaggregated fleet that requests spend longest in, once a prefill replica admits them.

    They hold its blocks through all three, so the queue at its door grows whichever is at fault.
    """
    moments = np.array([requests[f"{name}_ns"] for name in ("admit", "prefilled", "reserved", "landed")])
    stage = int(np.diff(moments[:, requests["landed_ns"] != NEVER], axis=0).sum(axis=1).argmax())
    return Note(_BOTTLENECKS[stage])


def _foresight(replay: ReplayInput, scenario: Scenario) -> list[Note]:
    """Says what an offline policy cannot know of this simulation's future."""
    settings, unknowns = scenario.settings, []
    if settings.mode == "serving" and replay.next_turns:
        where = ", or at which replica" if settings.fleet_size > 1 else ""
        unknowns.append(f"when the turns of a closed loop arrive{where}")
    if scenario.groups:
        unknowns.append("which requests reach each replica of the two groups, and in what order")
    elif not scenario.routes_in_turn:
        unknowns.append(f"where {settings.router} sends a request")
    if not unknowns or not isinstance(settings.policy.prototype, OfflinePolicy):
        return []
    return [warning(f"{settings.policy} cannot foresee {', nor '.join(unknowns)}, so it may even lose to LRU here.")]


def _layer_groups(replay: ReplayInput, scenario: Scenario) -> list[Note]:
    """Says why a model with windows or states may hit less than a user expects."""
    memory, model, trace, notes = scenario.memory, scenario.settings.model, replay.trace, []
    if memory.is_uniform:
        return []
    short = int((trace.prompt_tokens <= memory.block_size).sum())
    if memory.block_size > scenario.settings.block_size and short * 10 >= len(trace):
        block = f"one {memory.block_size:,}-token block of {model}"
        notes.append(warning(f"{short / len(trace):.0%} of the prompts fit in {block}, so they can never hit."))
    id_tokens = trace.origin.block_size or 1
    if memory.block_size % id_tokens and scenario.settings.prefix_cache_retention_interval != "all":
        notes.append(
            warning(
                f"the trace's {id_tokens}-token ids understate the hits of {model}. It resumes at an earlier prompt's "
                f"end, which a longer prompt's ids hide; compare with --block-size {id_tokens}."
            )
        )
    if isinstance(scenario.settings.policy.prototype, OfflinePolicy):
        notes.append(Note(f"With layer groups, {scenario.settings.policy} is a reference and no strict bound."))
    return notes


def _priorities(replay: ReplayInput, scenario: Scenario) -> list[Note]:
    settings = scenario.settings
    is_wanted = settings.mode == "serving" and isinstance(settings.scheduling_policy.prototype, Priority)
    if not is_wanted or "priority" in replay.trace.attributes:
        return []
    return [warning("the trace has no `priority` field, so all have 0; name one with --columns priority=NAME.")]
