"""Results that one pass over the trace gives exactly, with no replay."""

import numpy as np

from kvsim.cache.lru_stack import LruStack
from kvsim.config.settings import SETTINGS
from kvsim.simulation.metrics import measure
from kvsim.simulation.result import Result
from kvsim.simulation.scenario import Scenario
from kvsim.simulation.simulate import Outcome
from kvsim.sweep.runner import Runner
from kvsim_base.errors import InputError
from kvsim_policies.belady import Belady
from kvsim_policies.fifo import Fifo
from kvsim_policies.lfu import Lfu
from kvsim_policies.lru import Lru
from kvsim_traces.trace import Column

_RUNS_FOR_ONE_PASS = 3
_AT_ANY_CAPACITY = Lru, Belady
_WHERE_NEVER_FULL = Fifo, Lfu  # these keep every block until room is needed


def without_replay(runner: Runner, scenarios: list[Scenario]) -> dict[int, Result]:
    """Returns results by index: for LRU and Belady at most capacities, and for some others where nothing is evicted."""
    plain = {index: scenario for index, scenario in enumerate(scenarios) if _is_plain(scenario)}
    if len(plain) < _RUNS_FOR_ONE_PASS or not any(_policy(one) in _AT_ANY_CAPACITY for one in plain.values()):
        return {}
    results = {}
    for index, scenario in plain.items():
        try:
            replay_input = runner.replay_input(scenario.settings)
        except InputError:  # the replay will make a row of it
            continue
        if (hits := _hit_tokens(replay_input.lru_stack, _policy(scenario), scenario.capacity_blocks)) is not None:
            outcome = Outcome({"hit_tokens": hits, "unservable": np.zeros(len(hits), bool)})
            results[index] = measure(replay_input, scenario, outcome)
    return results


def _hit_tokens(stack: LruStack, policy: type, capacity_blocks: int) -> Column | None:
    if not stack.is_exact(capacity_blocks):
        return None
    if policy is Belady:
        return stack.belady_hit_tokens(capacity_blocks)
    return stack.hit_tokens(capacity_blocks) if policy is Lru or capacity_blocks >= stack.never_full_blocks else None


def _policy(scenario: Scenario) -> type:
    return type(scenario.settings.policy.prototype)


def _is_plain(scenario: Scenario) -> bool:
    """Says whether one pass describes this setup. A setting that does not declare itself rules that out."""
    settings = scenario.settings
    if _policy(scenario) not in (*_AT_ANY_CAPACITY, *_WHERE_NEVER_FULL) or settings.engine != "vllm":
        return False
    if settings.model.mamba_layers or not scenario.memory.is_uniform:
        return False
    return all(
        setting.harmless or getattr(settings, name) == setting.basic or setting.unmet(settings)
        for name, setting in SETTINGS.items()
    )
