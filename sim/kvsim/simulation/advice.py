"""What a user should be told of a scenario on one particular trace."""

from kvsim.deployment.replay_input import ReplayInput
from kvsim.scheduling.orders import Priority
from kvsim.simulation.scenario import Scenario
from kvsim_base.notes import Note, warning
from kvsim_policies.contract import OfflinePolicy


def trace_notes(replay: ReplayInput, scenario: Scenario) -> list[Note]:
    return [*_foresight(replay, scenario), *_priorities(replay, scenario)]


def _foresight(replay: ReplayInput, scenario: Scenario) -> list[Note]:
    """Says what an offline policy cannot know of this simulation's future."""
    settings, unknowns = scenario.settings, []
    if settings.mode == "serving" and replay.next_turns:
        where = ", or at which replica" if settings.fleet_size > 1 else ""
        unknowns.append(f"when the turns of a closed loop arrive{where}")
    if not scenario.routes_in_turn:
        unknowns.append(f"where {settings.router} sends a request")
    if not unknowns or not isinstance(settings.policy.prototype, OfflinePolicy):
        return []
    return [warning(f"{settings.policy} cannot foresee {', nor '.join(unknowns)}, so it may even lose to LRU here.")]


def _priorities(replay: ReplayInput, scenario: Scenario) -> list[Note]:
    settings = scenario.settings
    is_wanted = settings.mode == "serving" and isinstance(settings.scheduling_policy.prototype, Priority)
    if not is_wanted or "priority" in replay.trace.attributes:
        return []
    return [warning("the trace has no `priority` field, so all have 0; name one with --columns priority=NAME.")]
