"""Splits the missed tokens of each request by cause, from the trace and from what a simulation recorded.

Each cause lifts one limit of the real cache. The hit would then have been longer, and the gain is that cause's share:

    hit <= nothing evicted <= every state kept <= one cache for all <= no time to compute <= no blocks <= prompt
"""

import numpy as np

from kvsim.cache.records import NEVER
from kvsim.deployment.replay_input import ReplayInput, lookahead_tokens
from kvsim.results.explanation.causes import CAUSES
from kvsim.simulation.result import Result
from kvsim.simulation.simulate import ceiling_tokens
from kvsim_traces.prefixes import Prefixes
from kvsim_traces.trace import Column, Trace


def missed_tokens(trace: Trace, result: Result) -> dict[str, Column]:
    """Returns a column for each cause. With a request's hit they add up to its prompt."""
    trace = trace.head(result.settings.limit)
    arrival, admit, first_token, finish = moments(result)
    everyone, prompts = np.arange(len(trace)), trace.prompt_tokens
    with_answer = np.maximum(trace.known_tokens - 1, prompts)  # an answer's last token gets no KV
    work = [(first_token, prompts), (finish, with_answer)]
    computed = _found(trace, everyone, admit, work)
    here, resumable = computed.copy(), prompts.copy()
    for own in _by_cache(result, admit):
        if len(own) < len(trace):
            here[own] = _found(trace, own, admit, work)
        if not result.scenario.memory.is_uniform or result.settings.model.mamba_layers:
            alone = ReplayInput(trace.take(own), result.settings.changed(sessions=None))
            resumable[own] = ceiling_tokens(alone, result.scenario)

    def in_blocks(tokens: Column) -> Column:
        size = result.scenario.memory.block_size
        usable: Column = np.minimum(tokens - lookahead_tokens(result.settings), prompts - 1)
        return usable - usable % size

    limits = {
        "evicted": np.minimum(in_blocks(here), resumable),
        "no_state": in_blocks(here),
        "other_replica": in_blocks(computed),
        "not_yet_computed": in_blocks(_found(trace, everyone, arrival, [(arrival, with_answer)])),
        "partial_block": _found(trace, everyone, arrival, [(arrival, trace.known_tokens)]),
        "never_seen": prompts,
    }
    # A hit can pass a limit, as where two requests of one step share a prefix.
    gains = np.diff(np.maximum.accumulate([result.requests["hit_tokens"], *limits.values()]), axis=0)
    by_cause = dict(zip(limits, gains, strict=True))
    return {name: by_cause[name] for name in CAUSES}


def moments(result: Result) -> list[Column]:
    """When each request arrived, was admitted, had its first token and finished. Sequential mode has only an order."""
    if result.settings.mode != "serving":
        planned = result.requests.get("arrival_ns", np.zeros_like(result.requests["hit_tokens"]))  # under --sessions
        return [np.argsort(np.argsort(planned, kind="stable"))] * 4
    arrival = result.requests["arrival_ns"]
    later = (result.requests[f"{name}_ns"] for name in ("admit", "first_token", "finish"))
    # What an unservable request would have left is lost for want of memory, as if it had been evicted.
    return [arrival, *(np.where(times == NEVER, arrival, times) for times in later)]


def _by_cache(result: Result, admit: Column) -> list[Column]:
    """Groups the requests that can hit each other's blocks, each group in the order of admission."""
    settings, order = result.settings, np.argsort(admit, kind="stable")
    shares_all = result.scenario.tiers and settings.cpu_shared and settings.cpu_write == "through"
    if "replica" not in result.requests or shares_all:
        return [order]
    replica = result.requests["replica"][order]
    return [order[replica == number] for number in np.unique(replica)]


def _found(trace: Trace, requests: Column, asks: Column, offers: list[tuple[Column, Column]]) -> Column:
    """Returns how much of its prompt each request finds when it asks. An offer is the times, and the tokens offered."""
    events = [(asks, trace.prompt_tokens), *offers]
    times, ends = (np.concatenate([column[requests] for column in side]) for side in zip(*events, strict=True))
    owners = np.tile(requests, len(events))
    order = np.lexsort((owners, times))  # it is stable, so a request asks before it offers
    prefixes = Prefixes(trace.lane_parent.tolist(), trace.lane_start.tolist())
    found = np.empty_like(order)
    found[order] = prefixes.replay(
        trace.tip[owners[order]].tolist(), ends[order].tolist(), (order < len(requests)).tolist()
    )
    return found[: len(requests)]
