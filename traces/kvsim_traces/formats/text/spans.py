"""The latencies of a call whose log has its start and its end."""

from typing import Any

from kvsim_traces.reading.rows import BadRow, Record
from kvsim_traces.reading.times import as_number, date_ns

_MOST_EPOCH_S = 10**10


def durations_ms(start: object, first_token: object, end: object) -> Record:
    """Returns the attributes `ttft_ms` and `e2e_ms`, as far as these dates or times since 1970 give them."""
    start_ns, ends_ns = _time_ns(start), {"ttft_ms": _time_ns(first_token), "e2e_ms": _time_ns(end)}
    return {name: (ns - start_ns) / 10**6 for name, ns in ends_ns.items() if ns and start_ns and ns >= start_ns}


def _time_ns(time: Any) -> float | None:
    if not isinstance(time, int | float | str):
        return None
    try:
        number = as_number(time)
        if number is None:
            return date_ns(str(time).strip(), day_first=False)
    except BadRow:
        return None
    scales = (scale for scale in (10**9, 10**6, 10**3, 1) if 0 <= number * scale < _MOST_EPOCH_S * 10**9)
    return next((number * scale for scale in scales), None)
