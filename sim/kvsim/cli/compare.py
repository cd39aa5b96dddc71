"""`kvsim compare` and `kvsim curve`."""

from typing import Any

from kvsim.api.comparing import COMPARE_OPTIONS
from kvsim.api.experiment import BY, POINTS, TARGET, CurveExperiment, Experiment
from kvsim.cli.flags import TRACES, command
from kvsim.cli.running import CONFIG, OUTPUTS, run_experiment

_COMPARE = OUTPUTS | {BY.name: BY} | COMPARE_OPTIONS
_CURVE = {"target": TARGET, "points": POINTS} | _COMPARE


@command(TRACES, [CONFIG], _COMPARE)
def compare(**flags: Any) -> int:
    """Compare policies and capacities on a trace.

    Give any setting several values, with commas, to compare them.
    """
    return run_experiment(Experiment, _COMPARE, **flags)


@command(TRACES, [CONFIG], _CURVE)
def curve(**flags: Any) -> int:
    """Show hit rate against capacity, and size the cache for a --target.

    The mode is sequential, unless you set it.
    """
    return run_experiment(CurveExperiment, _CURVE, **flags)
