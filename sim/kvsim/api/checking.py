"""`check`."""

import os
from collections.abc import Mapping, Sequence
from typing import Unpack

from kvsim.analysis.gate import Rerun
from kvsim.api.comparison import Comparison
from kvsim.api.keywords import RunningKeywords, lists_keywords
from kvsim.results.gate.check import Check
from kvsim.results.gate.limits import read_limits
from kvsim.sweep import SWEEP_OPTIONS, Sweep, SweepOptions, resumable
from kvsim_base.options import build

Allowed = str | Sequence[str] | Mapping[str, float | str]


@resumable()
@lists_keywords(SWEEP_OPTIONS)
def check(
    baseline: str | os.PathLike[str],
    max_drop: float | Allowed = 0.0,
    *,
    max_rise: Allowed | None = None,
    slo: Allowed | None = None,
    update: bool = False,
    **running: Unpack[RunningKeywords],
) -> Check:
    """Runs a stored comparison again. It fails if a metric moved too far, or if a target that was met no longer is.

    A number as `max_drop` is the percentage points by which a hit rate or a share of FLOPs saved may fall. It and
    `max_rise` take limits by metric too, as in `{"ttft_p99_ms": "10%", "preemptions": 5}`. `slo` replaces the stored
    targets. A failed simulation never passes. `update` stores the new results in the baseline's place, and accepts a
    changed trace.
    """
    fresh, result = run_check(Rerun(baseline, read_limits(max_drop, max_rise), slo, update), running)
    if update:
        fresh.save_baseline(baseline)
    return result


def run_check(rerun: Rerun, running: Mapping[str, object]) -> tuple[Comparison, Check]:
    """Returns the fresh results and the verdict."""
    how = build(SweepOptions, running)
    sweep = Sweep(rerun.trace(), how)
    study, result = rerun.run(sweep)
    return Comparison(study, sweep, rerun.inputs), result
