"""What a user may assume of conversations: that turns build on one another, and that answers recur."""

import dataclasses

import numpy as np

from kvsim_base.errors import InputError
from kvsim_traces.columns import Column, previous_turn
from kvsim_traces.limits import MAX_REQUEST_TOKENS
from kvsim_traces.reading.options import ReadOptions
from kvsim_traces.trace import Trace
from kvsim_traces.waits import awaited_calls, think_times

SHARING_IS_DERIVED = "Sharing is derived from counts, not observed"


def apply_assumptions(trace: Trace, options: ReadOptions) -> Trace:
    if options.closed_loop:
        trace = _closed(trace)
    increments = options.turns == "increments"
    has_history = any(assumption.startswith(SHARING_IS_DERIVED) for assumption in trace.origin.assumptions)
    if increments or (options.assume_history and not has_history):
        if (trace.conversation < 0).all():
            flag = "--turns increments" if increments else "--assume-history"
            raise InputError(f"{trace.origin.name}: names no conversations, which {flag} needs; leave it out")
        trace = _continued(_without_answers(trace), increments)
    if options.answers_recur is False:
        return _without_answers(trace)
    return _with_answers(trace) if (options.answers_recur or increments) and not trace.answers_recur else trace


def _assuming(trace: Trace, assumption: str) -> Trace:
    origin = dataclasses.replace(trace.origin, assumptions=(*trace.origin.assumptions, assumption))
    return dataclasses.replace(trace, origin=origin)


def _closed(trace: Trace) -> Trace:
    """Gives each later turn its think time. Its old time stays, to order the trace and to show who waits for whom."""
    if (trace.conversation < 0).all():
        raise InputError(f"{trace.origin.name}: names no conversations, which --closed-loop needs; leave it out")
    think_ns, found = think_times(trace, awaited_calls(trace))
    closed = dataclasses.replace(trace, delay_ns=think_ns)
    return _assuming(closed, f"In serving mode, a turn waits for the last one to finish (--closed-loop). {found}")


def _without_answers(trace: Trace) -> Trace:
    return dataclasses.replace(trace, answers_recur=False).canonical() if trace.answers_recur else trace


def _continued(trace: Trace, increments: bool) -> Trace:
    """Makes each turn open with the prompt of the one before, unless it is shorter than that."""
    prompts, outputs, tips = trace.prompt_tokens.tolist(), trace.output_tokens.tolist(), trace.tip.tolist()
    turns: list[int] = []
    parents, starts = [], []
    for turn, before in enumerate(previous_turn(trace.conversation).tolist()):
        if before < 0:
            continue
        if increments:
            prompts[turn] += prompts[before] + outputs[before]
        if prompts[turn] > MAX_REQUEST_TOKENS:
            cause = f"as increments, a prompt passes the limit of {MAX_REQUEST_TOKENS:,} tokens"
            raise InputError(f"{trace.origin.name}: {cause}; use --turns whole")
        if prompts[turn] >= prompts[before]:
            tips[turn] = len(trace.lane_parent) + len(turns)
            turns.append(turn)
            parents.append(tips[before])
            starts.append(prompts[before])
    trace = dataclasses.replace(trace, prompt_tokens=np.array(prompts, np.int64))
    trace = trace.with_lanes(*(np.array(column, np.int64) for column in (turns, parents, starts))).canonical()
    if increments:
        trace = dataclasses.replace(trace, origin=dataclasses.replace(trace.origin, turns="increments"))
        return _assuming(
            trace, "Each row adds to the last turn's prompt and answer, whatever its ids or model (--turns)."
        )
    return _assuming(trace, "Sharing is assumed, not observed: a turn opens with the last one's prompt, if it fits.")


def _with_answers(trace: Trace) -> Trace:
    """Makes each answer the tokens that follow its prompt in the next turn, where that turn is long enough."""
    trace = trace.canonical()
    size = trace.origin.block_size or 1
    ends = trace.prompt_tokens + trace.output_tokens
    whole = trace.prompt_tokens // size * size  # a partial last block changes its id as it fills
    _, bringer = np.unique(trace.tip, return_index=True)
    parent, start, tips = trace.lane_parent.tolist(), trace.lane_start.tolist(), trace.tip.tolist()

    def lane_at(request: int, position: int) -> int:
        lane: int = tips[request]
        while lane >= 0 and start[lane] > position:
            lane = parent[lane]
        return lane

    follower: dict[int, int] = {}
    for request, before in enumerate(previous_turn(trace.conversation).tolist()):
        # Without a named conversation, the last turn is the request that brought the blocks which this one extends.
        above = parent[tips[request]]
        extended = int(bringer[above]) if above >= 0 and start[above] < whole[bringer[above]] else -1
        for earlier in (before, extended):
            if earlier < 0 or ends[earlier] > trace.prompt_tokens[request]:
                continue
            last = int(whole[earlier]) - 1
            if trace.conversation[earlier] == trace.conversation[request] and (
                lane_at(earlier, last) == lane_at(request, last)
            ):
                follower.setdefault(earlier, request)
                break

    last_turns: Column = np.setdiff1d(np.arange(len(trace)), list(follower))
    trace = trace.with_lanes(last_turns, trace.tip[last_turns], trace.prompt_tokens[last_turns])
    for earlier in sorted(follower, reverse=True):
        trace.tip[earlier] = trace.tip[follower[earlier]]
    trace = dataclasses.replace(trace, answers_recur=True).canonical()
    return _assuming(trace, f"Answers are assumed to recur where the next turn has room: {len(follower):,} of them.")
