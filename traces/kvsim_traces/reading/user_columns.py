"""--columns: the user's names for fields, which may be dotted paths into nested records."""

import json
from collections.abc import Iterable, Mapping
from typing import cast

from kvsim_base.errors import unknown
from kvsim_base.keys import squash
from kvsim_traces.attributes import ATTRIBUTES
from kvsim_traces.reading.names import OTHER_NAMES, SYNONYMS, unit_in
from kvsim_traces.reading.options import NS_PER_UNIT
from kvsim_traces.reading.rows import BadRow, Record, Row, fields_by_key
from kvsim_traces.reading.times import as_number


def own_field(name: str, row_type: type[Row]) -> str | None:
    """Returns the row's field for a name in --columns, or None if it has none."""
    known = fields_by_key(row_type)
    synonyms = next((names for names in SYNONYMS if squash(name) in map(squash, names)), [])
    return next((known[key] for key in map(squash, [name, *synonyms]) if key in known), None)


def check_fields(names: Iterable[str], row_type: type[Row]) -> None:
    for name in names:
        if own_field(name, row_type) is None and not _is_attribute(name):
            common = [names[0] for names in SYNONYMS if own_field(names[0], row_type)]
            own = [field for field in row_type.__struct_fields__ if field != "record"]
            raise unknown("field in --columns", name, dict.fromkeys([*common, *ATTRIBUTES, *own]))


def decoded(value: object) -> object:
    """Returns the object or the list that a text holds as JSON, as a table's cell may. Anything else stays as it is."""
    try:
        return json.loads(value) if isinstance(value, str) and value.startswith(("{", "[")) else value
    except (ValueError, RecursionError):
        return value


def value_at(value: object, path: str) -> object:
    """Returns what lies at a dotted path, or None. A key may hold dots itself, and a text may hold JSON."""
    value = decoded(value)
    if isinstance(value, list):
        value = {str(index): item for index, item in enumerate(value)}
    if not isinstance(value, dict):
        return None
    by_key = {squash(key): item for key, item in value.items()}
    found = value.get(path, by_key.get(squash(path)))
    parts = path.split(".")
    for cut in range(1, len(parts)):
        if found is None:
            found = value_at(by_key.get(squash("".join(parts[:cut]))), ".".join(parts[cut:]))
    return found


class Renamer:
    """Puts the user's columns into a record under the format's names, in place of the format's own."""

    def __init__(self, columns: Mapping[str, str], row_type: type[Row] | None) -> None:
        known = fields_by_key(row_type) if row_type else {}
        self.columns = {(row_type and own_field(name, row_type)) or name: column for name, column in columns.items()}
        self._replaced = {*map(squash, self.columns), *(key for key in known if known[key] in self.columns)}
        # A column that names an attribute keeps its own meaning too, as in tenant=model.
        self._replaced |= {squash(column) for name, column in columns.items() if not _is_attribute(name)}
        self._scales = {name: _scale(name, column) for name, column in self.columns.items()}

    def __call__(self, record: object) -> object:
        if not isinstance(record, dict):
            return record
        renamed: Record = {key: value for key, value in record.items() if squash(key) not in self._replaced}
        for name, column in self.columns.items():
            value = value_at(record, column)
            if value is not None or squash(column) in map(squash, record):
                renamed[name] = _scaled(value, self._scales[name])
        return renamed


class InnerColumns:
    """Finds the user's columns in the requests that are nested in a record."""

    def __init__(self, columns: Mapping[str, str], row_type: type[Row]) -> None:
        self._rename = Renamer(columns, row_type)
        self._found: set[str] = set()

    def of(self, inner: Record, outer: Record) -> Record:
        """Returns the named fields of a request, or else those of the record around it, which was renamed already."""
        if not self._rename.columns:
            return {}
        layers = outer, cast(Record, self._rename(inner))
        named = {name: layer[name] for layer in layers for name in self._rename.columns if layer.get(name) is not None}
        self._found.update(named)
        return named

    def never_found(self) -> list[str]:
        return [column for name, column in self._rename.columns.items() if name not in self._found]


def _is_attribute(name: str) -> bool:
    return squash(name) in map(squash, ATTRIBUTES)


def _scale(field: str, column: str) -> float:
    """Returns what turns a column's durations into the field's, as for delay_ms=wait_s. Times are scaled later."""
    in_ms = squash(field) == "delay" or (unit_in(field) == "ms" and squash(field) not in OTHER_NAMES["timestamp"])
    return NS_PER_UNIT[unit_in(column) or "ms"] / NS_PER_UNIT["ms"] if in_ms else 1


def _scaled(value: object, scale: float) -> object:
    if scale == 1 or isinstance(value, bool) or not isinstance(value, int | float | str):
        return value
    try:
        number = as_number(value)
        return value if number is None else number * scale
    except (BadRow, OverflowError):
        return value  # its reader names the fault
