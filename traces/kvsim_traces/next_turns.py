"""Finds the request that continues each request."""

from collections import defaultdict

import numpy as np

from kvsim_traces.columns import Column, TraceColumns, previous_turn
from kvsim_traces.waits import agents_of


def next_turn(trace: TraceColumns) -> Column:
    """Returns, for each request, the next of its conversation and agent, or -1.

    Where a request names no conversation, that is the next request which extends its prompt.
    """
    is_unnamed = trace.conversation < 0
    following = np.where(is_unnamed, _next_extension(trace), -1) if is_unnamed.any() else np.full(len(trace), -1)
    before = previous_turn(agents_of(trace))
    following[before[before >= 0]] = np.flatnonzero(before >= 0)
    return following


def _next_extension(trace: TraceColumns) -> Column:
    id_tokens = trace.origin.block_size or 1
    whole_tokens = (trace.prompt_tokens // id_tokens * id_tokens).tolist()  # a partial block changes its id as it fills
    parent, start = trace.lane_parent.tolist(), trace.lane_start.tolist()
    following = np.full(len(trace), -1)
    waiting: dict[int, list[int]] = defaultdict(list)  # by the lane on which their whole blocks end
    for request, (lane, end) in enumerate(zip(trace.tip.tolist(), trace.prompt_tokens.tolist(), strict=True)):
        own_lane = -1
        while lane >= 0:
            if start[lane] < end:
                if earlier := waiting.get(lane):
                    following[[one for one in earlier if whole_tokens[one] <= end]] = request
                    earlier[:] = [one for one in earlier if whole_tokens[one] > end]
                if own_lane < 0 and start[lane] < whole_tokens[request]:
                    own_lane = lane
                end = start[lane]
            lane = parent[lane]
        waiting[own_lane].append(request)
    return following
