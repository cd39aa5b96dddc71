"""Takes a server's measurements out of a trace."""

import bisect
import dataclasses
from typing import Any

import numpy as np

from kvsim.results.validation.pairing import Mask, Readings, readings
from kvsim_base.errors import InputError
from kvsim_base.notes import Note, warning
from kvsim_traces.attributes import MEASURED
from kvsim_traces.columns import SHOWS_NO_SHARING
from kvsim_traces.trace import Trace

_COPIED_HITS = (
    "The trace does not show which prompts share, so each is made to share its measured cached_tokens with an "
    "earlier one. The latencies then include the server's hits, and the hit rate is no check."
)


def measurements(trace: Trace) -> tuple[Readings, list[Note]]:
    """Returns what was measured of each request, and warns of the values that cannot be true and are left out."""
    if not trace.attributes.keys() & MEASURED:
        raise InputError(
            f"{trace.origin.name}: has no measurements to compare with, as no request has a ttft_ms, an e2e_ms or "
            "cached_tokens; add those fields, or name yours as in --columns ttft_ms=NAME"
        )
    notes = []
    columns = {name: np.full(len(trace), np.nan) for name in MEASURED}
    columns |= {name: np.array(trace.attributes[name].values(), float) for name in trace.attributes.keys() & MEASURED}

    def leave_out(name: str, impossible: Mask, cause: str) -> None:
        if impossible.any():
            notes.append(warning(f"{name} is left out where it is {cause}: {impossible.sum():,} of the requests."))
            columns[name][impossible] = np.nan

    ttft_ms, e2e_ms, cached_tokens = columns["ttft_ms"], columns["e2e_ms"], columns["cached_tokens"]
    leave_out("ttft_ms", ttft_ms <= 0, "not above 0")
    leave_out("e2e_ms", (e2e_ms <= 0) | (e2e_ms < ttft_ms), "not above 0, or below ttft_ms")
    leave_out("cached_tokens", (cached_tokens < 0) | (cached_tokens > trace.prompt_tokens), "not within the prompt")
    return readings(ttft_ms, e2e_ms, cached_tokens, trace.output_tokens), notes


def needs_copied_hits(trace: Trace, measured: Readings) -> bool:
    """Tells whether the server's latencies profit from hits that a trace of lengths alone could never have."""
    has_latencies = not (np.isnan(measured["ttft_ms"]).all() and np.isnan(measured["e2e_ms"]).all())
    has_hits = bool((measured["cached_tokens"] > 0).any())
    lacks_ids = any(assumption.startswith(SHOWS_NO_SHARING) for assumption in trace.origin.assumptions)
    return has_latencies and has_hits and lacks_ids and not trace.sharing()[0].any()


def with_copied_hits(trace: Trace, measured: Readings) -> Trace:
    """Makes each prompt open with as many tokens as the server found, of the first prompt that was long enough."""
    wanted = np.minimum(np.nan_to_num(measured["cached_tokens"]), trace.prompt_tokens - 1).astype(np.int64)
    parents: list[int] = []  # each request brings the lane with its own number
    starts: list[int] = []
    longest: list[int] = []  # the requests that were longer than all before them
    lengths: list[int] = []
    for request, (tokens, shared) in enumerate(zip(trace.prompt_tokens.tolist(), wanted.tolist(), strict=True)):
        shared = max(min(shared, lengths[-1]), 0) if lengths else 0
        lane = longest[bisect.bisect_left(lengths, shared)] if shared else -1
        while lane >= 0 and starts[lane] >= shared:
            lane = parents[lane]
        parents.append(lane)
        starts.append(shared)
        if not lengths or tokens > lengths[-1]:
            longest.append(request)
            lengths.append(tokens)
    lanes: Any = {"lane_parent": np.array(parents, np.int64), "lane_start": np.array(starts, np.int64)}
    assumptions = tuple(_COPIED_HITS if one.startswith(SHOWS_NO_SHARING) else one for one in trace.origin.assumptions)
    origin = dataclasses.replace(trace.origin, assumptions=assumptions)
    return dataclasses.replace(trace, origin=origin, tip=np.arange(len(trace)), answers_recur=False, **lanes)
