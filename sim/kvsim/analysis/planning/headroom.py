"""How much more traffic a deployment can take, and how many more replicas kvsim's own error calls for."""

import math
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from kvsim.analysis.bisection import fewest_replicas, highest_speedup, side_by_side
from kvsim.analysis.planning.trials import Candidate, Trials
from kvsim.deployment.accuracy import MEASURED, measured_accuracy
from kvsim.results.goals.figures import is_throughput, is_time
from kvsim.results.goals.slo import Slo, Target
from kvsim.results.text.captions import Document


def highest_loads(trials: Trials, candidates: Sequence[Candidate]) -> list[Document | None]:
    """Finds the fastest arrivals at which each meets the targets. None stands for no such limit."""
    if not all(trials.offered_requests_per_s(one.settings) for one in candidates):
        return [None] * len(candidates)
    searches = [highest_speedup(one.settings, stride=1.1, passes_as_it_is=True) for one in candidates]
    return [
        {
            "speedup": speedup,
            "times_the_traffic": speedup / one.settings.speedup,
            "requests_per_s": trials.offered_requests_per_s(one.settings.changed(speedup=speedup)),
        }
        if speedup < math.inf
        else None
        for one, speedup in zip(candidates, side_by_side(trials.variants_meet, searches), strict=True)
    ]


def margin(trials: Trials, setup: Sequence[Candidate], best: Candidate) -> Document | None:
    """Finds the fleet that meets the targets if real times are longer by the measured errors.

    A server whose steps are slower is also busier, so the trace is sped up by the error of a step.
    """
    settings = best.settings
    measured = measured_accuracy(settings)
    known = [measured] if measured else list(MEASURED.values())
    ttft_error, tpot_error = max(one.ttft for one in known) / 100, max(one.tpot for one in known) / 100
    stricter = tuple(_tightened(target, ttft_error, tpot_error) for target in trials.slo.targets)
    if settings.mode != "serving" or settings.step_ms is not None or stricter == trials.slo.targets:
        return None
    larger = {one.settings.replicas: one for one in setup[setup.index(best) :]}
    search = fewest_replicas(settings.changed(speedup=settings.speedup * (1 + tpot_error)), list(larger))
    (replicas,) = side_by_side(partial(trials.variants_meet, slo=Slo(stricter)), [search])
    assumed = {"ttft_error": ttft_error, "tpot_error": tpot_error, "is_measured": measured is not None}
    return assumed | {"replicas": replicas} | (trials.goals.costs(larger[replicas].scenario) if replicas else {})


def _tightened(target: Target, ttft_error: float, tpot_error: float) -> Target:
    """The faster trace stands for a slower server, so its times are too short and its throughput is too high."""
    if target.is_floor and is_throughput(target.metric):
        return replace(target, limit=target.limit * (1 + tpot_error))
    if target.is_floor or not is_time(target.metric):
        return target
    errors = {"ttft": ttft_error, "queue": ttft_error, "tpot": tpot_error}
    return replace(target, limit=target.limit / (1 + errors.get(target.time or "", max(ttft_error, tpot_error))))
