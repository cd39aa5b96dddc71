"""What `kvsim inspect` shows."""

from collections.abc import Callable

from kvsim.costs.model import Model
from kvsim.results.text.captions import Document, reading_line, trace_line
from kvsim.results.text.escaping import terminal_text
from kvsim.results.text.grids import aligned
from kvsim_base.notes import Note
from kvsim_base.units import format_bytes, format_s
from kvsim_traces.inspection import describe, statistics
from kvsim_traces.trace import Trace

_TOKENS = "{:,.0f}".format
_SPREADS: dict[str, tuple[str, Callable[[float], str]]] = {
    "prompt_length": ("prompt tokens", _TOKENS),
    "output_length": ("output tokens", _TOKENS),
    "reuse_time_s": ("reuse time", format_s),
    "reuse_distance_tokens": ("reuse distance, tokens", _TOKENS),
}


def notes_of(trace: Trace) -> list[Note]:
    """Lists what was noticed and assumed while the trace was read."""
    return [Note.parse(stored) for stored in (*trace.origin.notes, *trace.origin.assumptions)]


def summarise(trace: Trace, block_size: int, model: Model) -> Document:
    figures = describe(trace) | statistics(trace, block_size)
    figures["working_set_bytes"] = figures["working_set_tokens"] * model.kv_bytes_per_token()
    figures["attributes"] = sorted(trace.attributes)
    config = {"block_size": block_size, "model": str(model)}
    return {"schema": 1, "trace": figures, "config": config, "notes": [str(note) for note in notes_of(trace)]}


def facts(summary: Document) -> list[str]:
    trace, config = summary["trace"], summary["config"]
    rate = "all at one time" if trace["requests_per_s"] is None else f"{trace['requests_per_s']:.3g} requests a second"
    if trace["conversations"]:
        rate += f", in {trace['conversations']:,} conversations"
    lines = [
        trace_line(trace),
        reading_line(trace),
        f"Rate: {rate}",
        f"Working set: {trace['working_set_blocks']:,} distinct blocks of {config['block_size']} tokens, "
        f"{format_bytes(trace['working_set_bytes'])} of KV for {config['model']}",
        f"Ceiling: {trace['ceiling_hit_rate']:.2%} of prompt tokens hit an unlimited cache, one request at a time",
    ]
    if trace["attributes"]:
        lines.append(f"Attributes: {', '.join(trace['attributes'])}")
    return lines


def spreads(summary: Document) -> list[list[str]]:
    trace = summary["trace"]
    rows = [[title, *map(show, trace[key].values())] for key, (title, show) in _SPREADS.items() if trace[key]]
    return [["", *trace["prompt_length"]], *rows]


def as_text(summary: Document) -> str:
    return "\n".join([*map(terminal_text, facts(summary)), "", aligned(spreads(summary))])
