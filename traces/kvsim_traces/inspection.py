"""What a trace holds, and how much of it can be reused."""

from typing import Any

import numpy as np

from kvsim_traces.columns import NS_PER_S
from kvsim_traces.reuse import reuses_of
from kvsim_traces.trace import Trace

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}


def describe(trace: Trace) -> dict[str, Any]:
    """Returns how the trace was understood, which is the `trace` of every JSON document."""
    origin = trace.origin
    return {
        "name": origin.name,
        "format": origin.format,
        "requests": len(trace),
        "prompt_tokens": int(trace.prompt_tokens.sum()),
        "output_tokens": int(trace.output_tokens.sum()),
        "duration_s": trace.duration_s,
        "block_size": origin.block_size,
        "time_unit": origin.time_unit,
        "turns": origin.turns,
        "answers_recur": trace.answers_recur,
    }


def statistics(trace: Trace, block_size: int) -> dict[str, Any]:
    """Returns lengths and reuse, weighted by tokens. A reuse distance is the smallest LRU cache that would hit."""
    reuses = reuses_of(trace.blocks(block_size))
    request, earlier, blocks, above = (
        np.array(column, np.int64) for column in (reuses.request, reuses.earlier, reuses.blocks, reuses.above)
    )
    hit_tokens = int(blocks.sum()) * block_size
    return {
        "conversations": len(np.unique(trace.conversation[trace.conversation >= 0])),
        "requests_per_s": len(trace) / trace.duration_s if trace.duration_s else None,
        "prompt_length": _spread(trace.prompt_tokens),
        "output_length": _spread(trace.output_tokens),
        "working_set_blocks": reuses.distinct_blocks,
        "working_set_tokens": reuses.distinct_blocks * block_size,
        "ceiling_hit_tokens": hit_tokens,
        "ceiling_hit_rate": hit_tokens / max(int(trace.prompt_tokens.sum()), 1),
        "reuse_time_s": _spread((trace.arrival_ns[request] - trace.arrival_ns[earlier]) / NS_PER_S, blocks),
        "reuse_distance_tokens": _spread((above + blocks) * block_size, blocks),
    }


def _spread(values: Any, weights: Any = None) -> dict[str, float] | None:
    if not len(values):
        return None
    weights = np.ones(len(values)) if weights is None else weights
    order = np.argsort(values)
    so_far = np.cumsum(weights[order])
    places = np.searchsorted(so_far, so_far[-1] * (np.array(list(_PERCENTILES.values())) / 100))
    mean = float(np.average(values.astype(float), weights=weights))
    return {"mean": mean} | dict(zip(_PERCENTILES, values[order][places].tolist(), strict=True))
