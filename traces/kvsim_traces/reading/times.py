"""Times as people write them: numbers in any unit, numbers in text, and dates."""

import datetime
import re
from collections.abc import Iterable

from kvsim_traces.limits import MAX_SPAN_S
from kvsim_traces.reading.rows import THOUSANDS, BadRow, Time, shown

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_DAY_AND_MONTH = re.compile(r"(\d\d?)[./-](\d\d?)[./-]\d\d")
_WHOLE_DATE = re.compile(r"\d[./-]\d\d?[./-]\d|[a-z]{3}.*\d{4}|\d[ -][a-z]{3}[ -]\d", re.IGNORECASE)
_ZONE_HOURS = {
    "EST": -5,
    "EDT": -4,
    "CST": -6,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
    "CET": 1,
    "CEST": 2,
}


def as_number(value: Time) -> int | float | None:
    """Returns the number in a text, or None. Whole numbers stay exact, as a float would round times in ns."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise BadRow(f"the time is {shown(text)}, where the mark may part thousands or decimals: write plain digits")
    if grouped := re.fullmatch(THOUSANDS + r"([.,]\d+)?", text):
        text = text if grouped[1] == "." and not grouped[2] and not grouped[3] else text.replace(grouped[1], "")
    for parse in (int, float):
        try:
            return parse(text.replace(",", "."))
        except ValueError:
            continue
    return None


def checked_number(name: str, value: Time, most: float = 9e18) -> int | float:
    number = as_number(value)
    if number is None or not 0 <= number <= most:
        raise BadRow(f"{name} is {shown(value)}: expected a number from 0 to {most:g}")
    return number


def delay_ns(delay_ms: Time) -> int:
    return round(checked_number("the delay", delay_ms, MAX_SPAN_S * 1000) * 10**6)


def day_comes_first(dates: Iterable[str]) -> bool | None:
    """Tells from all dates whether 01/02/2024 has the day first. Returns None if it matters and no date tells."""
    pairs = {(int(match[1]), int(match[2])) for match in map(_DAY_AND_MONTH.match, dates) if match}
    if any(first > 12 for first, _ in pairs):
        return True
    return False if len(pairs) <= 1 or any(second > 12 for _, second in pairs) else None


def date_ns(text: str, day_first: bool) -> int:
    """Returns a date as nanoseconds since 1970. A date without a zone is taken as UTC."""
    try:
        date = datetime.datetime.fromisoformat(text)
    except ValueError:
        date = _spelled_otherwise(text, day_first)
    if not 1970 <= date.year <= 2200:
        raise BadRow(f"the time is {shown(text)}: expected a date from 1970 to 2200")
    return (date.replace(tzinfo=date.tzinfo or datetime.UTC) - _EPOCH) // datetime.timedelta(microseconds=1) * 1000


def sort_key(time: Time, day_first: bool = False) -> int | float:
    """Returns a number by which the times of one trace sort, be they numbers or dates."""
    return date_ns(str(time).strip(), day_first) if as_number(time) is None else checked_number("the time", time)


def _spelled_otherwise(text: str, day_first: bool) -> datetime.datetime:
    from dateutil import parser

    try:
        if len(text) < 100 and _WHOLE_DATE.search(text):
            day_first = day_first and bool(_DAY_AND_MONTH.match(text))
            signed = re.sub(r"(UTC|GMT)(?=[+-])", " ", text)  # dateutil would read UTC+2 as POSIX does, westwards
            date = parser.parse(signed, default=_EPOCH, dayfirst=day_first, tzinfos=_offset_s)
            return date.astimezone(datetime.UTC)
    except (ValueError, ArithmeticError, KeyError):
        pass
    raise BadRow(f"the time is {shown(text)}: expected a number, or a date such as 2024-05-31 14:00:05.25+02:00")


def _offset_s(zone: str | None, offset_s: int | None) -> int:
    return (offset_s or 0) if zone is None or offset_s is not None else _ZONE_HOURS[zone] * 3600
