"""How to read a trace, where the files do not say."""

from dataclasses import dataclass

from kvsim_traces.options import choice, integer, option, switch, text
from kvsim_traces.reading.limits import MAX_REQUEST_TOKENS

NS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_GROUP = "Reading the trace"


@dataclass(frozen=True)
class ReadOptions:
    trace_format: str | None = option(None, text, "The format, if not detected; see `kvsim list`.", _GROUP)
    time_unit: str | None = option(None, choice(*NS_PER_UNIT), "The timestamps' unit: s, ms, us or ns.", _GROUP)
    trace_block_size: int | None = option(
        None, integer(1, MAX_REQUEST_TOKENS), "The tokens that an id in the trace stands for.", _GROUP
    )
    skip_bad_rows: bool = option(False, switch, "Go on past rows that cannot be read, and report how many.", _GROUP)
