"""What each turn of a closed loop waits for, and how long it thinks after that."""

from collections import defaultdict

import numpy as np

from kvsim_traces.attributes import ABSENT
from kvsim_traces.columns import Column, TraceColumns

Awaited = list[list[int]]
"""For each request, the earlier ones that must end before it can be sent."""
MAIN_AGENT = ABSENT


def awaited_calls(trace: TraceColumns) -> Awaited:
    """A call waits for the last one of its own agent, and a subagent's first for the call that spawned it.

    The main agent also waits for the subagents that, in the trace, were done before it went on. The rest run beside it.
    """
    agents = list(zip(trace.conversation.tolist(), _column(trace, "subagent").tolist(), strict=True))
    final_call = {agent: request for request, agent in enumerate(agents)}
    start_ns, end_ns = trace.arrival_ns.tolist(), (trace.arrival_ns + recorded_ns(trace)).tolist()
    latest_of_agent: dict[tuple[int, int], int] = {}
    latest: dict[int, int] = {}
    reporting: dict[int, list[int]] = defaultdict(list)  # by conversation: final calls that nobody waits for yet
    awaited: Awaited = []
    for request, (conversation, agent) in enumerate(agents):
        spawner = latest_of_agent.get((conversation, MAIN_AGENT), latest.get(conversation))
        before = latest_of_agent.get((conversation, agent), spawner)
        calls = [] if before is None or conversation < 0 else [before]
        if agent == MAIN_AGENT and (finals := reporting.get(conversation)):
            calls += [call for call in finals if end_ns[call] <= start_ns[request] and call != before]
            finals[:] = [call for call in finals if call not in calls]
        elif agent != MAIN_AGENT and conversation >= 0 and final_call[conversation, agent] == request:
            reporting[conversation].append(request)
        latest_of_agent[conversation, agent] = latest[conversation] = request
        awaited.append(calls)
    return awaited


def think_times(trace: TraceColumns, awaited: Awaited) -> tuple[Column, str]:
    """Returns the nanoseconds from the end of all that a turn waits for to its arrival, or -1, and how they were found.

    A stated think time counts from the same agent's last call, so it is no use where the turn waits for another's.
    """
    agent, stated_ns = _column(trace, "subagent").tolist(), _column(trace, "think_ms").tolist()
    start_ns, end_ns = trace.arrival_ns.tolist(), (trace.arrival_ns + recorded_ns(trace)).tolist()
    is_timed = (_column(trace, "e2e_ms") >= 0).tolist()
    think_ns = trace.delay_ns.tolist()
    stated = after_end = after_arrival = 0
    for request, calls in enumerate(awaited):
        if not calls:
            continue
        if think_ns[request] >= 0:
            stated += 1
        elif stated_ns[request] >= 0 and [agent[call] for call in calls] == [agent[request]]:
            think_ns[request] = min(stated_ns[request], 1 << 58)
            stated += 1
        else:
            last = max(calls, key=end_ns.__getitem__)
            think_ns[request] = max(start_ns[request] - end_ns[last], 0)
            after_end += is_timed[last]
            after_arrival += not is_timed[last]
    sources = {
        "stated by the trace": stated,
        "derived from when the call before ended": after_end,
        "derived as the whole gap between two arrivals, which holds the real answer's time too": after_arrival,
    }
    found = "; ".join(f"{count:,} {source}" for source, count in sources.items() if count)
    return np.array(think_ns, np.int64), f"Think times: {found or 'none, as no conversation has a second turn'}."


def agents_of(trace: TraceColumns) -> Column:
    """Numbers the main agents and the subagents of all conversations. A request in no conversation has -1."""
    if "subagent" not in trace.attributes:
        return trace.conversation
    agents = np.column_stack([trace.conversation, trace.attributes["subagent"].column])
    return np.where(trace.conversation < 0, -1, np.unique(agents, axis=0, return_inverse=True)[1].ravel())


def recorded_ns(trace: TraceColumns) -> Column:
    """How long the real server took over each request, or 0 where the trace does not say."""
    return np.clip(_column(trace, "e2e_ms"), 0, 1 << 58)


def _column(trace: TraceColumns, name: str) -> Column:
    return trace.attributes[name].column if name in trace.attributes else np.full(len(trace), ABSENT)
