"""Which field of a trace holds its times, in what unit, and which others look as if they might."""

import re
from collections.abc import Iterator, Mapping

from kvsim_base.keys import squash
from kvsim_traces.reading.names import unit_in
from kvsim_traces.reading.rows import Record, Row, keys_for
from kvsim_traces.reading.user_columns import own_field

_TIME_LIKE = re.compile(r"time|date|epoch|clock|arriv|(^|[^a-z])(at|ts|t|when|start|started|created|sent|received)$")
_DURATION = re.compile(r"timeout|time_?(to|per)|total|elapsed|latency|duration|think|wait|candidate")
_DATE = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.,+Z -]*")
_LEVELS = 3


def named_time_unit(record: Record, row_type: type[Row], columns: Mapping[str, str] | None = None) -> str | None:
    """Returns the unit that the name of a record's time states. The user's name in --columns counts first."""
    for field, column in (columns or {}).items():
        if own_field(field, row_type) == own_field("time", row_type) is not None:
            return unit_in(column) or unit_in(field)
    return next(map(unit_in, keys_for("timestamp", record, row_type)), None)


def time_like_fields(record: Record, levels: int = _LEVELS) -> Iterator[str]:
    """Yields the dotted path of each field whose name or value suggests a point in time."""
    for key, value in record.items():
        if isinstance(value, dict):
            if levels > 1 and "header" not in squash(key):
                yield from (f"{key}.{path}" for path in time_like_fields(value, levels - 1))
        elif type(value) in (int, float, str) and re.search(r"\d", text := str(value)[:80]):
            name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower()
            name = re.sub(r"[\W_]+[^\W_]+\W*$", "", name) if unit_in(key) else name
            if _DATE.fullmatch(text) or (_TIME_LIKE.search(name) and not _DURATION.search(name)):
                yield key
