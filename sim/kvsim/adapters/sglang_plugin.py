"""The entry point that gives SGLang `--radix-eviction-policy kvsim`."""

import time
from typing import Any

from sglang.srt.arg_groups.choices import add_radix_eviction_policy_choices
from sglang.srt.mem_cache import utils
from sglang.srt.mem_cache.evict_policy import EvictionStrategy
from sglang.srt.mem_cache.unified_cache.components.base import get_and_increase_time_counter

from kvsim.adapters.deployed import GPU_VARIABLE, Deployed, warn_if_untested
from kvsim.adapters.sglang_ranking import LOG, Ranking


class PolicyStrategy(EvictionStrategy):
    """Ranks leaves by the policy that `KVSIM_POLICY` names."""

    clock = staticmethod(time.monotonic_ns)

    def __init__(self) -> None:
        warn_if_untested("sglang", LOG)
        self.ranking = Ranking(Deployed.from_environment(GPU_VARIABLE), self.clock, get_and_increase_time_counter)

    def get_priority(self, node: Any) -> tuple[float, float]:
        return self.ranking.key(node)


def register() -> None:
    if "kvsim" not in utils._EVICTION_POLICY_FACTORIES:
        utils._EVICTION_POLICY_FACTORIES["kvsim"] = PolicyStrategy
        add_radix_eviction_policy_choices(["kvsim"])
