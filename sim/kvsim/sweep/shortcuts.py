"""Results that one pass over the trace gives exactly, with no replay."""

import numpy as np

from kvsim.config.settings import SETTINGS
from kvsim.simulation.metrics import measure
from kvsim.simulation.result import Result
from kvsim.simulation.scenario import Scenario
from kvsim.simulation.simulate import Outcome
from kvsim.sweep.runner import Runner
from kvsim_base.errors import InputError
from kvsim_policies.belady import Belady
from kvsim_policies.lru import Lru

_RUNS_FOR_ONE_PASS = 3


def without_replay(runner: Runner, scenarios: list[Scenario]) -> dict[int, Result]:
    """Returns results by index: for LRU at most capacities, and for Belady where all that is reused fits."""
    plain = {index: scenario for index, scenario in enumerate(scenarios) if _is_plain(scenario)}
    results = {}
    for index, scenario in plain.items() if len(plain) >= _RUNS_FOR_ONE_PASS else ():
        try:
            replay_input = runner.replay_input(scenario.settings)
        except InputError:  # the replay will make a row of it
            continue
        stack, capacity = replay_input.lru_stack, scenario.capacity_blocks
        is_lru = type(scenario.settings.policy.prototype) is Lru
        if stack.is_exact(capacity) and (is_lru or capacity >= stack.ample_offline_blocks):
            hits = stack.hit_tokens(capacity if is_lru else stack.ample_blocks)
            outcome = Outcome({"hit_tokens": hits, "unservable": np.zeros(len(hits), bool)})
            results[index] = measure(replay_input, scenario, outcome)
    return results


def _is_plain(scenario: Scenario) -> bool:
    """Says whether one pass describes this setup. A setting that does not declare itself rules that out."""
    settings = scenario.settings
    if type(settings.policy.prototype) not in (Lru, Belady) or settings.engine != "vllm":
        return False
    if settings.model.mamba_layers or not scenario.memory.is_uniform:
        return False
    return all(
        setting.harmless or getattr(settings, name) == setting.basic or setting.unmet(settings)
        for name, setting in SETTINGS.items()
    )
