"""`check`."""

import os
from collections.abc import Mapping
from typing import Unpack

from kvsim.analysis.gate import Rerun
from kvsim.api.comparison import Comparison
from kvsim.api.keywords import RunningKeywords, lists_keywords
from kvsim.results.gate import Check
from kvsim.sweep import SWEEP_OPTIONS, Sweep, SweepOptions, resumable
from kvsim_base.options import Option, build, number

MAX_DROP = Option("max_drop", 0.0, number(0, 100), "The fall that is allowed, in percentage points.", "Check")


@resumable()
@lists_keywords(SWEEP_OPTIONS)
def check(
    baseline: str | os.PathLike[str], max_drop: float = 0.0, *, update: bool = False, **running: Unpack[RunningKeywords]
) -> Check:
    """Runs a stored comparison again. It fails if a hit rate or a share of FLOPs saved fell by over `max_drop` points.

    A failed simulation never passes. `update` stores the new results in the baseline's place, and accepts a changed
    trace.
    """
    fresh, result = run_check(Rerun(baseline, update), max_drop, update, running)
    if update:
        fresh.save_baseline(baseline)
    return result


def run_check(rerun: Rerun, max_drop: float, accepts: bool, running: Mapping[str, object]) -> tuple[Comparison, Check]:
    """Returns the fresh results and the verdict. With `accepts`, neither a fall nor a changed trace is a fault."""
    allowed, how = MAX_DROP.read(max_drop), build(SweepOptions, running)
    sweep = Sweep(rerun.trace(may_have_changed=accepts), how)
    study, result = rerun.run(sweep, 100 if accepts else allowed)
    return Comparison(study, sweep, rerun.inputs), result
