"""Makes a Trace of the collected rows."""

import numpy as np

from kvsim_traces.columns import SHOWS_NO_SHARING, Column, Origin, column_of, previous_turn
from kvsim_traces.reading.arrivals import arrivals
from kvsim_traces.reading.collector import Collector
from kvsim_traces.reading.id_sizes import id_sizes
from kvsim_traces.reading.kept_prompts import kept_prompts
from kvsim_traces.reading.ledger import EXACT, MISSING
from kvsim_traces.trace import Trace


def assemble(collector: Collector, name: str, format_name: str) -> Trace:
    ledger, format = collector.ledger, collector.format
    prompt_tokens, output_tokens, conversation, covered, tip = map(
        column_of, (ledger.prompt_tokens, ledger.output_tokens, ledger.conversation, ledger.covered, ledger.tip)
    )
    _check_optional_fields(collector, output_tokens, covered, conversation)
    sizes = id_sizes(collector, prompt_tokens, covered)
    arrival_ns, delay_ns, time_unit = arrivals(collector)
    rows = np.flatnonzero(collector.kept)
    order = rows[np.argsort(arrival_ns[rows], kind="stable")]
    in_order = bool((order == rows).all())
    if (
        not in_order
        and time_unit
        and not format.own_clocks
        and (np.diff(arrival_ns[rows][delay_ns[rows] < 0]) < 0).any()
    ):
        remedy = "merged and sorted" if len(collector.sources) > 1 else "sorted"
        collector.notes.append(f"The rows were not in time order, and were {remedy}.")
    if format.turns_are_ambiguous and collector.options.turns == "whole" and (previous_turn(conversation) >= 0).any():
        format.assumptions.append("Each row is read as a whole prompt, history included (or: --turns increments).")
    if collector.skipped:
        collector.notes.append(f"Bad rows skipped: {collector.skipped:,}. The first: {collector.first_skipped}.")
    attributes = format.attributes.finish(collector.kept, collector.sources, collector.notes)

    of_ids = sizes[(covered != MISSING) & collector.kept]
    one_size = len(of_ids) and of_ids.min() == of_ids.max() and EXACT not in ledger.id_tokens
    block_size = int(of_ids[0]) if one_size else format.id_tokens if len(of_ids) and of_ids.max() == 1 else None
    remarks = tuple(format.assumptions), tuple(collector.notes)
    origin = Origin(name, format_name, block_size, time_unit, *remarks, hints=format.hints)
    lane_start = column_of(ledger.lane_start) * sizes[column_of(ledger.lane_row)]
    lanes = column_of(ledger.lanes.parent), lane_start
    columns = arrival_ns, prompt_tokens, np.maximum(output_tokens, 0), conversation, delay_ns, tip
    prompts = kept_prompts(format) if collector.options.turns == "whole" else None  # increments are no prompts
    trace = Trace(origin, *columns, *lanes, format.holds_answers, attributes, prompts)

    covered_tokens = np.maximum(covered, 0) * sizes
    bare = np.flatnonzero(covered_tokens < trace.known_tokens)  # their last tokens have no id, and are theirs alone
    if in_order and not len(bare) and not collector.skipped:
        return trace
    return trace.with_lanes(bare, tip[bare], covered_tokens[bare]).take(order)


def _check_optional_fields(collector: Collector, output_tokens: Column, covered: Column, conversation: Column) -> None:
    """A trace may go without a field, but a row may not lack what the others have."""
    assumptions = collector.format.assumptions
    if (output_tokens == MISSING).all():
        assumptions.append("The trace has no output lengths, so each request generates one token.")
    else:
        collector.reject(output_tokens == MISSING, lambda _: "the output length is missing")
    if (covered == MISSING).all():
        if not collector.options.assume_history and collector.options.turns == "whole":
            assumptions.append(
                f"{SHOWS_NO_SHARING} and only latencies mean anything. "
                "To assume some, pass --assume-prefix TOKENS or --assume-history."
            )
        return
    if collector.options.assume_history and not collector.options.assume_prefix:
        raise collector.sources[0].error("has ids, and --assume-history is for traces without them; leave it out")
    later_turn = previous_turn(conversation) >= 0
    collector.reject((covered == MISSING) & ~later_turn, lambda _: "the ids are missing")
    if (bare := int(((covered == MISSING) & later_turn).sum())) and collector.options.turns == "whole":
        assumptions.append(f"Later turns without ids share nothing: {bare:,} rows.")
