"""`kvsim plan`."""

from typing import Any

from kvsim.api.comparing import COMPARE_OPTIONS
from kvsim.api.experiment import BY
from kvsim.api.planning import PLAN_OPTIONS, PlanExperiment
from kvsim.cli.flags import TRACES, command
from kvsim.cli.running import CONFIG, OUTPUTS, run_experiment

_PLAN = PLAN_OPTIONS | OUTPUTS | {BY.name: BY} | {name: one for name, one in COMPARE_OPTIONS.items() if name != "load"}


@command(TRACES, [CONFIG], _PLAN)
def plan(**flags: Any) -> int:
    """Find the cheapest fleet that meets your targets, and what each policy saves against LRU.

    It searches the replicas, and any setting that you give several values, with commas.
    """
    return run_experiment(PlanExperiment, _PLAN, **flags)
