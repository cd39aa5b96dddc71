"""Works out when a benchmark's clients sent each request: at a time of its own, or on the end of another."""

import heapq
import itertools
import math
import random
from typing import NamedTuple

from kvsim_traces.columns import NS_PER_S, STARTS_ARE_DRAWN
from kvsim_traces.reading.ledger import MISSING

_STEADY_BURSTINESS = 1e6  # gaps are as good as equal from here on

CLIENTS_ARE_CONVERSATIONS = "The benchmark kept at most"
"""Opens an assumption that other code looks for."""


class Load(NamedTuple):
    """What a benchmark was asked to send."""

    requests_per_s: float
    """Infinite if all requests were ready at the start."""
    burstiness: float
    """The shape of the gamma distribution of the gaps, where 1 makes a Poisson process."""
    max_concurrency: int | None


class Served(NamedTuple):
    """What a benchmark recorded of one request."""

    sent_s: float | None
    held_back_s: float | None
    """How long the limit on concurrency kept it from being sent."""
    e2e_s: float


class Sending(NamedTuple):
    """A request has either a time, or a delay after the end of its client's last request."""

    at_s: float | None
    client: int | None = None
    delay_ns: int = MISSING


def sendings(requests: list[Served], load: Load, seed: int, assumptions: list[str]) -> list[Sending]:
    """Takes the requests in the order in which they were sent, and adds what it assumes to `assumptions`."""
    ready_s = _recorded_ready_s(requests, load) or _assumed_ready_s(len(requests), load, seed, assumptions)
    if load.max_concurrency is not None and load.max_concurrency < len(requests):
        looped = _closed_loop(requests, ready_s, load.max_concurrency)
        if waited := sum(sending.at_s is None for sending in looped):
            assumptions.append(
                f"{CLIENTS_ARE_CONVERSATIONS} {load.max_concurrency:,} requests in flight, so it is replayed as that "
                f"many conversations. Requests that wait for the end of another: {waited:,}."
            )
            return looped
    return [Sending(ready if one.sent_s is None else one.sent_s) for one, ready in zip(requests, ready_s, strict=True)]


def _recorded_ready_s(requests: list[Served], load: Load) -> list[float]:
    """Returns when each request would have been sent without a limit on concurrency, or nothing if none has a time."""
    timed = [(one.sent_s, one.held_back_s) for one in requests if one.sent_s is not None]
    if math.isinf(load.requests_per_s):
        return [timed[0][0] if held_back_s is None else sent_s - held_back_s for sent_s, held_back_s in timed]
    return [sent_s - (held_back_s or 0) for sent_s, held_back_s in timed]


def _assumed_ready_s(count: int, load: Load, seed: int, assumptions: list[str]) -> list[float]:
    rate = load.requests_per_s
    if math.isinf(rate):
        assumptions.append("The benchmark has no start times and no limit on its rate, so all are ready at time 0.")
        return [0.0] * count
    assumptions.append(f"{STARTS_ARE_DRAWN} as the benchmark does: {rate:.3g} a second (--start-rate), by seed {seed}.")
    draw, shape = random.Random(seed).gammavariate, min(load.burstiness, _STEADY_BURSTINESS)
    gaps = [draw(shape, 1) for _ in range(count - 1)]
    mean_gap = sum(gaps) / max(len(gaps), 1) or 1
    return [0.0, *(total / mean_gap / rate for total in itertools.accumulate(gaps))]


def _closed_loop(requests: list[Served], ready_s: list[float], clients: int) -> list[Sending]:
    """Gives each request to the client that was free first. A request that had to wait for it follows its last one."""
    free = [(-math.inf, client) for client in range(clients)]  # a heap of when each is free
    sent = []
    for request, ready in zip(requests, ready_s, strict=True):
        free_s, client = free[0]
        sent_s = max(ready, free_s) if request.sent_s is None else request.sent_s
        if ready < free_s:
            sent.append(Sending(None, client, round(max(sent_s - free_s, 0) * NS_PER_S)))
        else:
            sent.append(Sending(sent_s, client))
        heapq.heapreplace(free, (sent_s + request.e2e_s, client))
    return sent
