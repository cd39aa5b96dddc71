"""When each row arrives: from its time, from its delay after the turn before, or from a seeded draw."""

import math
from typing import Any

import numpy as np

from kvsim_base.errors import brief
from kvsim_traces.columns import NS_PER_S, STARTS_ARE_DRAWN, Column, column_of, previous_turn
from kvsim_traces.limits import MAX_SPAN_S
from kvsim_traces.reading import times
from kvsim_traces.reading.collector import Collector, Mask
from kvsim_traces.reading.ledger import MISSING
from kvsim_traces.reading.options import NS_PER_UNIT
from kvsim_traces.reading.rows import BadRow, keys_for
from kvsim_traces.reading.time_fields import time_like_fields
from kvsim_traces.reading.user_columns import own_field

_YEAR_2001_S, _YEAR_2100_S = 978_307_200, 4_102_444_800


def arrivals(collector: Collector) -> tuple[Column, Column, str | None]:
    """Returns each row's arrival and delay in nanoseconds, and the unit that the times were in."""
    ledger, format = collector.ledger, collector.format
    delay_ns, conversation = column_of(ledger.delay_ns), column_of(ledger.conversation)
    values, timed, dated = _values(collector)
    if timed.any():
        follows = (delay_ns != MISSING) & (previous_turn(conversation) >= 0) if not timed.all() else timed
        collector.reject(
            ~timed & ~follows, lambda _: "the time is missing, and only a later turn can have a delay instead"
        )
    timed &= collector.kept
    unit = None if not timed.any() else "dates" if dated else _unit(collector, values[timed])
    arrival_ns = np.zeros(len(timed), np.int64) if unit is None else _since_start_ns(collector, values, timed, unit)
    previous = previous_turn(np.where(collector.kept, conversation, MISSING))
    if unit is None:
        _warn_of_unused_times(collector)
    else:
        _name_chosen_time(collector)
    if unit is None or format.own_clocks:
        arrival_ns += _drawn_starts_ns(collector, previous)
    if (unpaced := ~timed & (delay_ns == MISSING) & (previous >= 0)).any():
        delay_ns[unpaced] = round(collector.options.think_s * NS_PER_S)
        format.assumptions.append(f"A turn comes {collector.options.think_s:g} s after the last answer (--think-s).")
    delay_ns[timed] = MISSING
    # A delayed turn's true arrival depends on the server. This one, as if answers took no time, orders the trace.
    for row in np.flatnonzero(delay_ns != MISSING).tolist():
        arrival_ns[row] = min(arrival_ns[row if previous[row] < 0 else previous[row]] + delay_ns[row], 1 << 61)
    collector.reject(arrival_ns > 2 * MAX_SPAN_S * NS_PER_S, lambda _: "it arrives decades after the first row")
    delay_ns[previous < 0] = MISSING
    if (delay_ns != MISSING).any():
        format.assumptions.append("In serving mode, a turn without a time waits for the last one to finish.")
    return arrival_ns, delay_ns, unit


def _warn_of_unused_times(collector: Collector) -> None:
    format = collector.format
    unused = [path for path in time_like_fields(format.sample) if not format.attributes.names_attribute(path)]
    if unused and own_field("time", format.row_type):
        names = ", ".join(map(brief, unused[:4]))
        collector.notes.append(
            f"Warning: the trace is read without times, though it has {names}. If that is when a request arrived, "
            "pass --columns time=NAME."
        )


def _name_chosen_time(collector: Collector) -> None:
    format = collector.format
    keys = keys_for("timestamp", format.sample, format.row_type)
    if len(keys) > 1 and not format.names_column("timestamp"):
        collector.notes.append(f"The times are {brief(keys[0])}, and not {brief(keys[1])} (--columns time=NAME).")


def _values(collector: Collector) -> tuple[Any, Mask, bool]:
    """Returns the times as numbers, which rows have one, and whether they were dates."""
    written: list[Any] = collector.ledger.times
    values = np.array(written if set(map(type, written)) <= {int, float} else [-1])
    if values.dtype.kind in "if" and ((values >= 0) & (values <= 9e18)).all():
        return values, np.ones(len(values), bool), False
    written = [time.strip() or None if isinstance(time, str) else time for time in written]
    dates = {row: time for row, time in enumerate(written) if isinstance(time, str) and not _is_number(time)}
    dated = 2 * len(dates) >= len(written) - written.count(None) > 0
    day_first = dated and _day_first(collector, dates)
    numbers, faults = [], {}
    for row, time in enumerate(written):
        try:
            read = times.date_ns(str(time), day_first) if dated and time is not None else time
            numbers.append(0 if read is None else times.checked_number("the time", read))
        except BadRow as error:
            numbers.append(0)
            faults[row] = str(error)
    collector.reject(np.isin(np.arange(len(written)), list(faults)), faults.__getitem__)
    return np.array(numbers), np.array([time is not None for time in written]) & collector.kept, dated


def _is_number(text: str) -> bool:
    try:
        return times.as_number(text) is not None
    except BadRow:
        return True


def _day_first(collector: Collector, dates: dict[int, str]) -> bool:
    order = collector.options.date_order
    day_first = order == "day-first" if order else times.day_comes_first(dates.values())
    if day_first is None:
        row, date = next(iter(dates.items()))
        cause = f"{date[:40]!r} may have the day or the month first, and no row tells"
        raise collector.error(row, f"{cause}; pass --date-order day-first or month-first")
    return day_first


def _unit(collector: Collector, values: Any) -> str:
    """Returns the times' unit. It is the format's own, unless they are plainly counted from 1970 in another."""
    own = collector.format.time_unit
    if collector.options.time_unit or collector.format.names_its_unit:
        return collector.options.time_unit or own
    middle = float(np.median(values))
    for unit, ns in NS_PER_UNIT.items():
        if unit != own and _YEAR_2001_S <= middle * ns / NS_PER_S < _YEAR_2100_S and values.min() > middle / 2:
            collector.format.assumptions.append(f"The times are read as {unit} since 1970 (--time-unit).")
            return unit
    return own


def _since_start_ns(collector: Collector, values: Any, timed: Mask, unit: str) -> Column:
    ns = NS_PER_UNIT.get(unit, 1)
    middle = 0 if collector.format.own_clocks else np.sort(values[timed])[(timed.sum() - 1) // 2]
    collector.reject(
        timed & (np.abs(values - middle) > MAX_SPAN_S * NS_PER_S / ns),
        lambda row: f"the time {collector.ledger.times[row]} lies over {MAX_SPAN_S // 31_536_000} years from the rest",
        "Mend the row, set --time-unit",
    )
    timed = timed & collector.kept
    start = 0 if collector.format.own_clocks else values[timed].min()
    since_start = np.where(timed, values - start, 0) * ns
    return np.asarray(since_start if since_start.dtype.kind == "i" else np.rint(since_start), np.int64)


def _drawn_starts_ns(collector: Collector, previous: Column) -> Column:
    """Draws a Poisson start time for each conversation or lone request, in the order of the files."""
    import random

    options = collector.options
    rate = options.start_rate or collector.format.start_rate
    uniform = random.Random(options.seed).random
    starts_ns: list[int] = []
    next_s = 0.0
    for before, kept in zip(previous.tolist(), collector.kept.tolist(), strict=True):
        starts_ns.append(min(round(next_s * 1000) * 10**6, 1 << 61) if before < 0 else starts_ns[before])
        next_s -= math.log(1 - uniform()) / rate if before < 0 and kept else 0
    collector.format.assumptions.append(
        f"{STARTS_ARE_DRAWN}: {rate:.3g} a second (--start-rate), by seed {options.seed}."
    )
    return np.array(starts_ns, np.int64)
