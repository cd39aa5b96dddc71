"""The figures of whole sessions, and the part of a run under --sessions that is measured."""

import dataclasses

import numpy as np
from msgspec.structs import replace

from kvsim.cache.records import NEVER
from kvsim.cache.watch import NOBODY
from kvsim.deployment.replay_input import ReplayInput
from kvsim.simulation.result import Serving, Sessions
from kvsim.simulation.simulate import Outcome
from kvsim_base.notes import Note, warning
from kvsim_base.units import format_s
from kvsim_traces.reading.clients import CLIENTS_ARE_CONVERSATIONS
from kvsim_traces.sessions import SessionLoad, sessions_of
from kvsim_traces.trace import NS_PER_S, Column, Trace

_S_PER_HOUR = 3600


def measured_part(replay: ReplayInput, outcome: Outcome) -> Outcome:
    """Leaves out the ramp and the tail, so that the requests are the trace's own, in its order."""
    if (load := replay.load) is None:
        return outcome
    planned = {"arrival_ns": np.array([request.arrival_ns for request in replay.blocks.requests])}
    requests = {name: column[load.measured] for name, column in (planned | outcome.requests).items()}
    timeline = outcome.timeline
    if timeline:  # from the last sample before the measured requests, so that there is always one
        bounds_ns = [requests["arrival_ns"].min(), _end_ns(requests).max()]
        first, last = np.searchsorted(timeline["time_ns"], bounds_ns, side="right")
        timeline = {name: column[first - 1 : last] for name, column in timeline.items()}
    evictions = [
        one if one.for_request == NOBODY else one._replace(for_request=int(load.source[one.for_request]))
        for one in outcome.evictions
    ]
    return dataclasses.replace(outcome, requests=requests, timeline=timeline, evictions=evictions)


def session_figures(replay: ReplayInput, requests: dict[str, Column], first_counted: int) -> Sessions | None:
    """Times the sessions of a closed loop that start after the warm-up. A benchmark's clients are no sessions."""
    trace = replay.measured_trace
    of_benchmark = any(said.startswith(CLIENTS_ARE_CONVERSATIONS) for said in trace.origin.assumptions)
    if replay.load is None and (replay.next_turns is None or of_benchmark):
        return None
    start_ns, end_ns = _spans_ns(trace, requests)
    warm_up = int(sessions_of(trace)[:first_counted].max(initial=-1)) + 1
    start_ns, end_ns = start_ns[warm_up:], end_ns[warm_up:]
    if not len(start_ns):
        return Sessions(0)
    times_s = (end_ns - start_ns) / NS_PER_S
    span_s = times_s.sum() / replay.load.clients if replay.load else (end_ns.max() - start_ns.min()) / NS_PER_S
    p50_s, p99_s = np.percentile(times_s, [50, 99]).tolist()
    per_hour = float(len(times_s) * _S_PER_HOUR / span_s) if span_s else None
    return Sessions(len(times_s), float(times_s.mean()), p50_s, p99_s, per_hour)


def at_steady_rates(serving: Serving, replay: ReplayInput, requests: dict[str, Column]) -> Serving:
    """Other sessions run beside the measured ones, so Little's law gives the rates, and the time they span does not."""
    if replay.load is None:
        return serving
    start_ns, end_ns = _spans_ns(replay.measured_trace, requests)
    span_s = float(((end_ns - start_ns) / NS_PER_S).sum()) / replay.load.clients
    tokens = np.maximum(replay.measured_trace.output_tokens, 1)[requests["unservable"] == 0]
    if not len(tokens):
        return serving
    return replace(serving, requests_per_s=len(tokens) / span_s, output_tokens_per_s=int(tokens.sum()) / span_s)


def session_notes(replay: ReplayInput, whole: Outcome) -> list[Note]:
    if (load := replay.load) is None:
        return []
    notes = [Note(f"Under --sessions each conversation is measured once, among copies of them all. {load.note}")]
    if (longest_s := int(load.think_ns[load.measured].max()) / NS_PER_S) > _S_PER_HOUR:
        notes.append(
            Note(f"Pauses last up to {format_s(longest_s)}, and a session counts while it sleeps; see --max-think-s.")
        )
    if (conversations := len(np.unique(load.trace.conversation[load.measured]))) < load.clients:
        few = f"the trace has {conversations:,} conversations for {load.clients:,} sessions"
        notes.append(warning(f"{few}, so the figures sample only a part of the load; use a longer trace."))
    if "finish_ns" not in whole.requests:
        order = "Sequential mode takes the sessions' turns in the order that they would have if each answer took its"
        return [*notes, Note(f"{order} recorded time, or else 1 s. Only serving mode times sessions.")]
    if _ran_dry(load, whole.requests):
        notes.append(warning("the longest sessions outlasted the recycled ones, and ended under a lighter load."))
    return notes


def _ran_dry(load: SessionLoad, requests: dict[str, Column]) -> bool:
    """Whether a client was left without a session before the last measured one ended."""
    session, end_ns = load.trace.conversation, _end_ns(requests)
    is_open = (end_ns == NEVER) | (end_ns >= end_ns[load.measured].max())
    return len(np.unique(session[is_open])) < load.clients


def _spans_ns(trace: Trace, requests: dict[str, Column]) -> tuple[Column, Column]:
    """When each session's first request arrived, and its last ended."""
    session = sessions_of(trace)
    order = np.argsort(session, kind="stable")
    firsts = np.unique(session[order], return_index=True)[1]
    arrival_ns, end_ns = requests["arrival_ns"][order], _end_ns(requests)[order]
    return np.minimum.reduceat(arrival_ns, firsts), np.maximum.reduceat(end_ns, firsts)


def _end_ns(requests: dict[str, Column]) -> Column:
    """An unservable request ends as it arrives."""
    return np.maximum(requests["finish_ns"], requests["arrival_ns"])
