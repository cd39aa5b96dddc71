"""Says why the deployment that comes nearest to the targets misses them, and what might mend that."""

from kvsim.analysis.planning.cheapest import CheapestSearch
from kvsim.analysis.planning.trials import Candidate
from kvsim.results.goals.slo import Slo
from kvsim.results.goals.verdicts import misses_text

_HELPS = 0.95  # more replicas are said to help if they leave less than this of a shortfall
_OF_COST = {"gpus", "cost_per_hour"}
_OF_HITS = {"hit_rate", "hit_tokens", "flops_saved"}


def cause_of_miss(slo: Slo, search: CheapestSearch, nearest: Candidate) -> str:
    return f"{misses_text(slo, nearest.row)}. {_mend(slo, search, nearest)}"


def _mend(slo: Slo, search: CheapestSearch, nearest: Candidate) -> str:
    row = nearest.row
    missed = {target.metric: target for target in slo.missed(row)}
    if row["unservable"]:
        return "A replica needs more memory: try a higher --tp or a larger GPU"
    if missed.keys() & _OF_COST:
        return "Raise that limit, or loosen the other targets"
    if "hit_rate" in missed and missed["hit_rate"].is_floor and missed["hit_rate"].limit > row["ceiling_hit_rate"]:
        return f"Even an unlimited cache reaches only {row['ceiling_hit_rate']:.2%}: loosen that target"
    is_of_hits = missed.keys() <= _OF_HITS
    if (row.get("overloaded") and not is_of_hits) or _grows_better(slo, search, nearest):
        if search.largest_in_budget(setup := search.setup_of(nearest)) is not setup[-1]:
            return "More replicas may mend that, but they are over the budget: raise it"
        return "More replicas may mend that: raise --max-replicas, or list more in --replicas"
    means = "a --cpu-capacity, a cache-aware --router" if is_of_hits else "a higher --tp, a faster GPU"
    most = search.largest_in_budget(search.setup_of(nearest)).settings.replicas
    return f"More replicas did not mend that, up to {most:,}: try {means} or a looser target"


def _grows_better(slo: Slo, search: CheapestSearch, nearest: Candidate) -> bool:
    """Tells whether it is the largest of its setup, and clearly better than one of half the size."""
    setup = search.setup_of(nearest)
    if nearest is not (largest := search.largest_in_budget(setup)):
        return False
    half = search.half_of(largest)
    return half is nearest or (bool(half.row) and slo.shortfall(nearest.row) < _HELPS * slo.shortfall(half.row))
