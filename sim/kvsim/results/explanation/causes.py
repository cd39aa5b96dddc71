"""The causes of a miss, and what would win each one's tokens back."""

from collections.abc import Callable
from typing import NamedTuple

from kvsim.simulation.scenario import Scenario


class Cause(NamedTuple):
    title: str
    remedy: Callable[[Scenario], str]


def _for_new_tokens(scenario: Scenario) -> str:
    return "Only other prompts: mend any breaks, and put what requests share first."


def _for_partial_blocks(scenario: Scenario) -> str:
    size, asked = scenario.memory.block_size, scenario.settings.block_size
    if size == 1:
        return "Nothing: the last token of a prompt, or of an answer, is always computed."
    if size > asked:
        return (
            f"Only whole blocks hit, and this model widens them to {size:,} tokens. End shared prefixes on their edges."
        )
    return f"Only whole blocks of {size:,} tokens hit. Lower --block-size."


def _for_evictions(scenario: Scenario) -> str:
    if not scenario.settings.policy.prototype.caches:
        return "Turn prefix caching on, as with --policy lru."
    memory = "More memory in any tier" if scenario.tiers else "More --capacity, a --cpu-capacity"
    return f"{memory} or another --policy. `kvsim curve` shows what each size wins."


def _for_other_replicas(scenario: Scenario) -> str:
    if str(scenario.settings.router) == "cache-aware":
        return "A lower load_tokens for the router, or a shared tier: --cpu-capacity with --cpu-shared."
    return "--router cache-aware or sticky, or a shared tier: --cpu-capacity with --cpu-shared."


def _for_pending_tokens(scenario: Scenario) -> str:
    return "The request that brings them was still waiting or running. Send it first, and the others once it answers."


def _for_states(scenario: Scenario) -> str:
    if scenario.settings.engine != "vllm":
        return "This engine stores a state at few places. Try --engine vllm."
    return "Keep states and windows at more places, with --prefix-cache-retention-interval. They take memory."


CAUSES = {
    "never_seen": Cause("never seen", _for_new_tokens),
    "partial_block": Cause("in a partial block", _for_partial_blocks),
    "evicted": Cause("evicted", _for_evictions),
    "other_replica": Cause("on another replica", _for_other_replicas),
    "not_yet_computed": Cause("not yet computed", _for_pending_tokens),
    "no_state": Cause("no stored state or window", _for_states),
}
