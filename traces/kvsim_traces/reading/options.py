"""How to read a trace, where the files do not say."""

from collections.abc import Mapping
from dataclasses import dataclass

from kvsim_base.options import choice, integer, number, option, options_of, switch, text
from kvsim_traces.limits import MAX_REQUEST_TOKENS

NS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_READING, _ASSUMING = "Reading the trace", "What the trace does not say"


def _columns(value: object) -> dict[str, str]:
    pairs = value.items() if isinstance(value, Mapping) else [part.split("=", 1) for part in str(value).split(",")]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError("expected FIELD=COLUMN pairs, as in prompt_tokens=len,ids=blocks")
    return {str(field).strip(): str(column).strip() for field, column in pairs}


@dataclass(frozen=True)
class ReadOptions:
    """Says how to read a trace, where its files do not."""

    trace_format: str | None = option(None, text, "The format, if not detected; see `kvsim list`.", _READING)
    time_unit: str | None = option(None, choice(*NS_PER_UNIT), "The timestamps' unit: s, ms, us or ns.", _READING)
    trace_block_size: int | None = option(
        None, integer(1, MAX_REQUEST_TOKENS), "The tokens that an id in the trace stands for.", _READING
    )
    columns: dict[str, str] | None = option(
        None, _columns, "Your names for fields: time=at,tenant=meta.team,...", _READING
    )
    date_order: str | None = option(None, choice("day-first", "month-first"), "day-first or month-first.", _READING)
    subagent_times: str | None = option(
        None,
        choice("relative", "absolute", "until-marker"),
        "In WEKA traces: relative to their marker, absolute, or until-marker, where it is their end.",
        _READING,
    )
    closed_loop: bool = option(False, switch, "A turn comes its think time after the last one ends.", _READING)
    id_scope: str | None = option(
        None, choice("global", "file", "conversation"), "Where ids are alike: global, file or conversation.", _READING
    )
    benchmark_run: int | None = option(
        None, integer(1), "In a benchmark's file of several runs: which, from 1. Default: the last.", _READING
    )
    tokenizer: str | None = option(None, text, "For text: a Hugging Face model's name or folder.", _READING)
    skip_bad_rows: bool = option(False, switch, "Go on past rows that cannot be read, and report how many.", _READING)

    turns: str = option(
        "whole", choice("whole", "increments"), "Rows are whole prompts, or increments on the last turn.", _ASSUMING
    )
    answers_recur: bool | None = option(
        None, switch, "The next turn holds the answer. Default: only where the trace shows it.", _ASSUMING
    )
    assume_prefix: int = option(
        0, integer(0, MAX_REQUEST_TOKENS), "Without ids: the tokens that all prompts open with.", _ASSUMING
    )
    assume_history: bool = option(False, switch, "Without ids: a turn opens with the last turn's prompt.", _ASSUMING)
    start_rate: float | None = option(
        None, number(1e-4, 1e9), "Without start times: conversations that start each second.", _ASSUMING
    )
    think_s: float = option(10.0, number(0, 1e6), "Without times: seconds from an answer to the next turn.", _ASSUMING)
    seed: int = option(0, integer(0), "Seeds the start times that are drawn.", _ASSUMING)


READING = options_of(ReadOptions)
