"""What became of one request: its hit, the earlier request that it came closest to, and who evicted its blocks."""

import dataclasses

import numpy as np

from kvsim.analysis.explanation.misses import moments
from kvsim.cache.watch import NOBODY, Eviction
from kvsim.results.text.captions import Document
from kvsim.simulation.result import Result
from kvsim.simulation.times import NS_PER_MS
from kvsim_traces.breaks import excerpt, field_of
from kvsim_traces.prefixes import shared_with
from kvsim_traces.trace import Column, Trace, scale_ns


def describe_request(trace: Trace, result: Result, missed: dict[str, Column], request: int) -> Document:
    """The result must come from a simulation that watched this request."""
    recorded = {name: int(column[request]) for name, column in result.requests.items()}
    arrival_ns = result.requests.get("arrival_ns", scale_ns(trace.arrival_ns, result.settings.speedup))
    by_cause = {name: int(column[request]) for name, column in missed.items()}
    lost = range(recorded["hit_tokens"], recorded["hit_tokens"] + by_cause["evicted"])
    return {
        "request": request,
        "arrival_ms": arrival_ns[request] / NS_PER_MS,
        "replica": recorded.get("replica"),
        "unservable": bool(recorded["unservable"]),
        "prompt_tokens": int(trace.prompt_tokens[request]),
        "hit_tokens": recorded["hit_tokens"],
        "missed_tokens": by_cause,
        "closest": _closest(trace, result, arrival_ns, request),
        "evictions": [_plain(one) for one in _merged(_latest(_before_admission(result, arrival_ns, request), lost))],
    }


def _closest(trace: Trace, result: Result, arrival_ns: Column, request: int) -> Document | None:
    """Finds the latest of the earlier requests that share the most with this one."""
    order = np.argsort(moments(result)[0], kind="stable")
    earlier = order[: np.flatnonzero(order == request)[0]][::-1]
    lanes, prompt_tokens = (trace.lane_parent.tolist(), trace.lane_start.tolist()), int(trace.prompt_tokens[request])
    by_lane = np.array(shared_with(*lanes, int(trace.tip[request]), prompt_tokens))
    shared = np.minimum(by_lane[trace.tip], trace.known_tokens)[earlier]
    if not shared.any():
        return None
    other, tokens = int(earlier[shared.argmax()]), int(shared.max())
    they_part = tokens < min(prompt_tokens, trace.known_tokens[other])
    text = excerpt(trace, other, request, tokens) if they_part else None
    return {
        "request": other,
        "arrival_ms": arrival_ns[other] / NS_PER_MS,
        "replica": int(result.requests["replica"][other]) if "replica" in result.requests else None,
        "shared_tokens": tokens,
        "parts": bool(they_part),
        "field": field_of(trace, request, tokens) if they_part else None,
        "text": text and dataclasses.asdict(text),
    }


def _before_admission(result: Result, arrival_ns: Column, request: int) -> list[Eviction]:
    """Lists the evictions that the request can have felt."""
    assert result.outcome is not None
    replica = result.requests["replica"][request] if "replica" in result.requests else 0
    nearby = [one for one in result.outcome.evictions if one.replica in (None, replica)]
    if result.settings.mode == "serving":
        admit_ns = moments(result)[1][request]
        return [one for one in nearby if one.time_ns <= admit_ns]
    return [one for one in nearby if (one.time_ns, one.for_request) < (arrival_ns[request], request)]


def _latest(evictions: list[Eviction], lost: range) -> list[Eviction]:
    """Keeps the last eviction of each lost token from each tier, since a token can come back and go again."""
    kept: list[Eviction] = []
    unexplained: dict[tuple[str, str], list[range]] = {}
    for one in reversed(evictions):
        rest = []
        for gap in unexplained.get((one.tier, one.layers), [lost]):
            start, end = max(gap.start, one.start_token), min(gap.stop, one.end_token)
            if start < end:
                kept.append(one._replace(start_token=start, end_token=end))
            rest += [range(gap.start, start), range(end, gap.stop)] if start < end else [gap]
        unexplained[one.tier, one.layers] = list(filter(None, rest))
    return kept[::-1]


def _merged(evictions: list[Eviction]) -> list[Eviction]:
    """Joins neighbouring stretches that left at one time for one request."""
    merged: list[Eviction] = []
    for one in sorted(evictions, key=lambda one: (one.time_ns, one.for_request, one.tier, one.layers, one.start_token)):
        if merged and merged[-1]._replace(start_token=merged[-1].end_token, end_token=one.end_token) == one:
            one = one._replace(start_token=merged.pop().start_token)
        merged.append(one)
    return merged


def _plain(eviction: Eviction) -> Document:
    stretch = {name: getattr(eviction, name) for name in ("tier", "layers", "start_token", "end_token")}
    for_request = None if eviction.for_request == NOBODY else eviction.for_request
    return stretch | {"time_ms": eviction.time_ns / NS_PER_MS, "for_request": for_request}
