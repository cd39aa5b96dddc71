"""Recycles a trace's conversations into the load of some clients, each of which starts one when its last has ended.

    start order   | one in mid-flight for each client | as many whole | the trace's own, once | more, as needed |
                  |------------------- the ramp ----------------------|------ measured -------|--- the tail ----|

So each conversation is measured once, whole, and neither while the load builds up nor while it drains.
"""

import bisect
import dataclasses
import heapq
import itertools
from typing import NamedTuple

import numpy as np

from kvsim_base.errors import InputError
from kvsim_traces.attributes import CONVERSATION_NAME, attributes_of
from kvsim_traces.columns import NS_PER_S, Column
from kvsim_traces.copies import CopiedLanes
from kvsim_traces.trace import Trace
from kvsim_traces.waits import Awaited, awaited_calls, recorded_ns, think_times

_MOST_REQUESTS = 3_000_000
_USUAL_ANSWER_NS = NS_PER_S  # for the plan, where the trace does not say how long a request took
_TAIL_MARGIN = 1.5


@dataclasses.dataclass(frozen=True)
class SessionLoad:
    """The recycled sessions, and how their requests hang together."""

    clients: int
    trace: Trace
    """Its conversations are the sessions, numbered as they start. Its times are a plan, which serving departs from."""
    awaited: Awaited
    think_ns: Column
    """Counts from the end of the awaited requests, or else from the start of the session."""
    source: Column
    """For each request, the one of the original trace that it is a copy of."""
    measured: Column
    """For each request of the original trace, its copy that is measured."""
    note: str


class _Session(NamedTuple):
    requests: list[int]
    skipped_ns: int = 0
    """How far it had got when the run began."""


def recycle(trace: Trace, clients: int, max_think_s: float | None = None) -> SessionLoad:
    if (trace.conversation < 0).all():
        raise InputError(
            f"{trace.origin.name} names no conversations, which --sessions needs. Name their field with --columns "
            "conversation=NAME, or set the load with --speedup"
        )
    trace = trace.canonical()
    awaited = awaited_calls(trace)
    think_ns, note = think_times(trace, awaited)
    if max_think_s is not None:
        note += f" Cut to {max_think_s:g} s: {(think_ns > max_think_s * NS_PER_S).sum():,}."
        think_ns = np.minimum(think_ns, round(max_think_s * NS_PER_S))
    think = np.maximum(think_ns, 0).tolist()
    owner = sessions_of(trace).tolist()
    conversations: list[list[int]] = [[] for _ in range(max(owner) + 1)]
    for request, conversation in enumerate(owner):
        conversations[conversation].append(request)

    recorded = recorded_ns(trace)
    planned = _Pace(conversations, awaited, think, np.where(recorded > 0, recorded, _USUAL_ANSWER_NS).tolist())
    instant = _Pace(conversations, awaited, think, [1] * len(trace))
    swamped = _Pace(conversations, awaited, [0] * len(trace), np.maximum(trace.output_tokens, 1).tolist())
    # An instant server and a swamped one bracket how many sessions start before the last measured one ends.
    tail = int(_TAIL_MARGIN * max(instant.tail(clients), swamped.tail(clients))) + clients
    if (2 * clients + len(conversations) + tail) * len(trace) > _MOST_REQUESTS * len(conversations):
        raise InputError(
            f"--sessions {clients} needs over {_MOST_REQUESTS:,} requests to outlast the longest conversation; "
            "lower it, or shorten the conversations with --max-think-s or --limit"
        )
    sessions = planned.sessions(clients, tail)
    starts_ns = planned.starts_ns(sessions, clients)
    if max(starts_ns) + max(planned.length_ns) > 1 << 61:
        raise InputError(f"--sessions {clients} would last for decades; raise it, or set --max-think-s")

    lanes = CopiedLanes(trace, owner)
    rows: list[tuple[int, int, int, int, int]] = []
    waits: Awaited = []
    for number, ((requests, skipped_ns), start_ns) in enumerate(zip(sessions, starts_ns, strict=True)):
        place = {request: len(rows) + offset for offset, request in enumerate(requests)}
        for request, tip in zip(requests, lanes.copy(requests), strict=True):
            calls = [place[call] for call in awaited[request] if call in place]
            offset_ns = planned.offset_ns[request] - skipped_ns
            rows.append((start_ns + offset_ns, number, request, tip, think[request] if calls else offset_ns))
            waits.append(calls)
    order = np.argsort([row[0] for row in rows], kind="stable")
    rank = np.argsort(order)
    arrival_ns, session, source, tips, pause_ns = np.array(rows, np.int64)[order].T
    new_place = rank.tolist()
    waits = [[new_place[call] for call in waits[row]] for row in order.tolist()]
    named = ("request_id", CONVERSATION_NAME)
    load = dataclasses.replace(
        trace,
        arrival_ns=arrival_ns,
        prompt_tokens=trace.prompt_tokens[source],
        output_tokens=trace.output_tokens[source],
        conversation=session,
        delay_ns=np.where(list(map(bool, waits)), pause_ns, -1),
        tip=tips,
        lane_parent=np.array(lanes.parent, np.int64),
        lane_start=np.array(lanes.start, np.int64),
        attributes=attributes_of({name: one for name, one in trace.attributes.items() if name not in named}, source),
        prompts=None,
    )
    # Canonical lanes are cut nowhere that would show who returns.
    load = dataclasses.replace(load.canonical(), conversation=session)
    measured = np.flatnonzero((session >= 2 * clients) & (session < 2 * clients + len(conversations)))
    return SessionLoad(clients, load, waits, pause_ns, source, measured[np.argsort(source[measured])], note)


def sessions_of(trace: Trace) -> Column:
    """Numbers the conversations as they start. A request that belongs to none is a session by itself."""
    names = np.where(trace.conversation < 0, -1 - np.arange(len(trace)), trace.conversation)
    _, first, inverse = np.unique(names, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


class _Pace:
    """How the conversations would go if each answer took a given time, whatever the load."""

    def __init__(
        self, conversations: list[list[int]], awaited: Awaited, think_ns: list[int], answer_ns: list[int]
    ) -> None:
        self._conversations = conversations
        self.offset_ns: list[int] = []
        """When each request arrives, from the start of its conversation."""
        self._end_ns: list[int] = []
        for calls, think, answer in zip(awaited, think_ns, answer_ns, strict=True):
            self.offset_ns.append(max((self._end_ns[call] for call in calls), default=0) + think)
            self._end_ns.append(self.offset_ns[-1] + answer)
        self.length_ns = [max(self._end_ns[request] for request in requests) for requests in conversations]

    def sessions(self, clients: int, tail: int) -> list[_Session]:
        """Lists the ramp, the measured sessions and a tail of this many."""
        count = len(self._conversations)
        whole = [_Session(self._conversations[turn % count]) for turn in range(-clients, count + tail)]
        return self._in_mid_flight(clients) + whole

    def starts_ns(self, sessions: list[_Session], clients: int) -> list[int]:
        free_ns, starts_ns = [0] * clients, []
        for requests, skipped_ns in sessions:
            starts_ns.append(free_ns[0])
            heapq.heapreplace(free_ns, free_ns[0] + max(self._end_ns[request] for request in requests) - skipped_ns)
        return starts_ns

    def tail(self, clients: int) -> int:
        """About how many more sessions start before all the measured ones have ended."""
        total_ns = sum(self.length_ns)
        starts_ns = (ended_ns // clients for ended_ns in itertools.accumulate(self.length_ns, initial=0))
        last_end_ns = max(start + length for start, length in zip(starts_ns, self.length_ns, strict=False))
        return max((last_end_ns * clients - total_ns) * len(self.length_ns) // total_ns, 0)

    def _in_mid_flight(self, clients: int) -> list[_Session]:
        """Catches the conversations, laid end to end, at even intervals: long ones more often, as in a steady state."""
        starts_ns = list(itertools.accumulate(self.length_ns, initial=0))
        sessions = []
        for client in range(clients):
            moment_ns = starts_ns[-1] * (2 * client + 1) // (2 * clients)
            conversation = bisect.bisect_right(starts_ns, moment_ns) - 1
            requests = self._conversations[conversation]
            skipped_ns = min(moment_ns - starts_ns[conversation], max(self.offset_ns[one] for one in requests))
            sessions.append(_Session([one for one in requests if self.offset_ns[one] >= skipped_ns], skipped_ns))
        return sessions
