"""Says why the deployment that comes nearest to the targets misses them, and what might mend that."""

import math

from kvsim.analysis.planning.cheapest import CheapestSearch
from kvsim.analysis.planning.trials import Candidate, Trials
from kvsim.results.goals.slo import Slo, Target
from kvsim.results.goals.verdicts import misses_text

_HELPS = 0.95  # more replicas are said to help if twice as many leave less than this of a shortfall or a queue
_OF_COST = {"gpus", "cost_per_hour"}
_OF_HITS = {"hit_rate", "hit_tokens", "flops_saved"}
_OF_ARRIVALS = {"requests_per_s", "goodput_requests_per_s"}


def cause_of_miss(trials: Trials, search: CheapestSearch, nearest: Candidate) -> str:
    missed = {target.metric: target for target in trials.slo.missed(nearest.row)}
    mend = _beyond_any_size(trials, nearest, missed) or _on_size(trials.slo, search, nearest, missed)
    return f"{misses_text(trials.slo, nearest.row)}. {mend}"


def _beyond_any_size(trials: Trials, nearest: Candidate, missed: dict[str, Target]) -> str | None:
    """Names the mend for a miss that no number of replicas could change."""
    row, floors = nearest.row, {metric: target.limit for metric, target in missed.items() if target.is_floor}
    if "unservable" in missed or row["unservable"] == row["requests"]:
        return (
            "A replica needs more memory: try a higher --tp or a larger GPU, or allow some with unservable=N in --slo"
        )
    if any(row.get(metric) is None for metric in missed):
        return "This setup does not give that figure: drop that target"
    if missed.keys() & _OF_COST:
        return "Raise that limit, or loosen the other targets"
    if floors.get("hit_rate", 0) > row["ceiling_hit_rate"]:
        return f"Even an unlimited cache reaches only {row['ceiling_hit_rate']:.2%}: loosen that target"
    offered = trials.offered_requests_per_s(nearest.settings)
    if offered and any(floors.get(metric, 0) > offered for metric in _OF_ARRIVALS):
        return f"The trace brings only {offered:,.2f} requests a second: raise --speedup, or loosen that target"
    return None


def _on_size(slo: Slo, search: CheapestSearch, nearest: Candidate, missed: dict[str, Target]) -> str:
    setup = search.setup_of(nearest)
    largest, is_of_hits = search.largest_in_budget(setup), missed.keys() <= _OF_HITS
    if not largest.row:
        return "The simulation of the largest fleet failed: mend that first"
    is_overloaded = bool(largest.row.get("overloaded")) and not is_of_hits
    helps = _more_would_help(slo, nearest, largest, search.half_of(largest), is_overloaded)
    if helps and largest is not setup[-1]:
        return "More replicas may mend that, but they are over the budget: raise it"
    if helps:
        return "More replicas may mend that: raise --max-replicas, or list more in --replicas"
    kind, means = "decode " if nearest.settings.prefill_replicas else "", "a higher --tp, a faster GPU"
    if is_of_hits:
        means = "a --cpu-capacity, a cache-aware --router"
    elif kind and (is_overloaded or any(target.time != "tpot" for target in missed.values())):
        means = "more --prefill-replicas, a higher --prefill-tp, a faster network"
    return f"More {kind}replicas did not mend that, up to {largest.settings.replicas:,}: try {means} or a looser target"


def _more_would_help(slo: Slo, nearest: Candidate, largest: Candidate, half: Candidate, is_overloaded: bool) -> bool:
    """Judges by how the largest fleet did against one of about half the size."""
    if half is largest or not half.row:
        return True
    share = _HELPS ** math.log2(largest.settings.replicas / half.settings.replicas)
    # Under overload a figure such as the time per token stays at its worst, and only the queue shrinks.
    if is_overloaded and largest.row["queue_mean_ms"] < share * half.row["queue_mean_ms"]:
        return True
    return nearest is largest and bool(slo.shortfall(largest.row) < share * slo.shortfall(half.row))
