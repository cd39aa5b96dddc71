"""Belady's lists of uses, of which a lane shares the end with its child."""

import tracemalloc

from helpers import random_rows, row, trace_of
from kvsim_policies.run import Run
from kvsim_policies.support.future import Future, Uses


def test_memory_follows_the_turns_and_not_their_square():
    def allocated_bytes(turns):
        blocks = trace_of([row([*range(turn + 1), -turn - 1], at=turn) for turn in range(turns)]).blocks(16)
        tracemalloc.start()
        Uses(blocks, blocks.requests)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert allocated_bytes(400) < 6 * allocated_bytes(100)


def test_next_uses_are_those_of_a_plain_search():
    for seed in range(20):
        blocks = trace_of(random_rows(seed, 20), 8).blocks(4)
        requests = blocks.requests
        future = Future(Uses(blocks, requests), 10**6, [request.arrival_ns for request in requests])

        def names(request, count):
            path = request.tip.path()
            return [([lane for lane in path if lane.first <= position][-1], position) for position in range(count)]

        wanted = [set(names(request, (request.prompt_tokens - 1) // 4)) for request in requests]
        for now, request in enumerate(requests):
            future.admit(request, request.arrival_ns)
            for lane, position in names(request, request.prompt_tokens // 4):
                later = [index for index in range(now + 1, len(requests)) if (lane, position) in wanted[index]]
                assert future.urgency(Run(lane, position, position + 1, 0)) == -min(later, default=len(requests))
