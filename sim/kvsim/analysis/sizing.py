"""Which capacities are worth trying on a trace, and the least that reaches a goal."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kvsim.config.settings import Settings
from kvsim.deployment.layout import plan_layout
from kvsim.results.study import Study
from kvsim.simulation.result import Result
from kvsim.simulation.scenario import Scenario
from kvsim.sweep import Sweep
from kvsim_base.errors import InputError

_PRECISION = 0.01
_INTERPOLATIONS = 4  # a smooth curve needs two or three; one with steps is then left to bisection
_STATES_ALLOWANCE = 4  # by Megatron-LM's rules, a hybrid's states take room that the blocks do not show


def capacity_range(sweep: Sweep, points: list[Settings], count: int) -> list[str]:
    """Chooses capacities in even ratios, from the longest request up to where LRU reaches the ceiling."""
    longest = most = size = 1
    for settings in points:
        try:
            stack, layout = sweep.runner.replay_input(settings).lru_stack, plan_layout(settings)
        except InputError:  # this setup's rows will say why
            continue
        allowance = _STATES_ALLOWANCE if settings.model.mamba_layers and layout.is_uniform else 1
        size = max(size, layout.block_size)
        longest = max(longest, stack.longest_blocks * layout.block_size)
        most = max(most, (stack.ample_blocks + stack.longest_blocks) * layout.block_size * allowance)
    least = max(min(max(longest, most // 4096), most // 16), size)
    blocks = np.ceil(np.geomspace(least, most, count).round() / size).astype(np.int64)
    return [f"{tokens}tokens" for tokens in np.unique(blocks) * size]


@dataclass
class Search:
    """A search for the least capacity at which these settings hit this many tokens."""

    settings: Settings
    hit_tokens: float
    short_blocks: int = 0
    """A capacity that is known to fall short."""
    enough: Result | None = None
    _short_hit_tokens: int | None = None
    _interpolations: int = 0

    def learn(self, result: Result) -> None:
        """Takes results in rising order of capacity, or from `next_blocks`."""
        blocks = result.scenario.capacity_blocks
        if self.enough is None or blocks < self.enough.scenario.capacity_blocks:
            if result.error is None and result.hits.hit_tokens >= self.hit_tokens:
                self.enough = result
            else:
                self.short_blocks = blocks
                self._short_hit_tokens = result.hits.hit_tokens if result.error is None else None

    def next_blocks(self, most_blocks: int) -> int | None:
        if self.enough is None:
            return min(max(4 * self.short_blocks, 1), most_blocks) if self.short_blocks < most_blocks else None
        short, enough = self.short_blocks, self.enough.scenario.capacity_blocks
        if enough - short <= max(_PRECISION * short, 1):
            return None
        if self._short_hit_tokens is None or self._interpolations == _INTERPOLATIONS:
            return (short + enough) // 2
        self._interpolations += 1
        share = (self.hit_tokens - self._short_hit_tokens) / (self.enough.hits.hit_tokens - self._short_hit_tokens)
        guess = round(short * (enough / short) ** share)  # hits grow about evenly with the logarithm of the capacity
        # No try is closer to either end than the precision, so that a good guess can end the search.
        lowest, highest = short + max(int(_PRECISION * short), 1), math.ceil(enough / (1 + _PRECISION))
        return min(max(guess, lowest), highest, enough - 1)


def search(sweep: Sweep, searches: list[Search]) -> None:
    """Runs all side by side. A search ends without `enough` if even a cache that never evicts falls short."""
    while True:
        wanted = [(one, blocks) for one in searches if (blocks := one.next_blocks(_never_full(sweep, one.settings)))]
        if not wanted:
            return
        scenarios = [Scenario(one.settings.changed(capacity=f"{blocks}blocks")) for one, blocks in wanted]
        for (one, _), result in zip(wanted, sweep.run(scenarios, "Sizing"), strict=True):
            one.learn(result)


def sizing_rows(sweep: Sweep, study: Study, share: float) -> list[dict[str, Any]]:
    """Finds, for each policy and setup of a study, the least capacity that reaches this share of the ceiling."""
    searches: dict[str, tuple[dict[str, Any], Search]] = {}
    for result in sorted(study.succeeded, key=lambda result: result.scenario.capacity_blocks):
        labels = {"policy": result.settings.policy.label} | study.labels(result)
        labels.pop("capacity", None)
        fresh = Search(result.settings, share * result.hits.ceiling_tokens)
        searches.setdefault(repr(labels), (labels, fresh))[1].learn(result)
    search(sweep, [one for _, one in searches.values()])
    keys = "capacity_blocks", "capacity_bytes", "hit_rate"
    return [labels | {key: one.enough and one.enough.flat()[key] for key in keys} for labels, one in searches.values()]


def _never_full(sweep: Sweep, settings: Settings) -> int:
    trace, layout = sweep.runner.trace, plan_layout(settings)
    blocks = int((trace.prompt_tokens + trace.output_tokens).sum()) // layout.block_size + len(trace)
    return blocks * (1024 if settings.model.mamba_layers else len(layout.groups))
