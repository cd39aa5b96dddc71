from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import msgspec

from kvsim_base.errors import brief
from kvsim_base.keys import squash
from kvsim_base.limits import MAX_NESTING
from kvsim_traces.limits import MAX_SPAN_S
from kvsim_traces.reading.decoders import RawFields, decode_record
from kvsim_traces.reading.format import Format
from kvsim_traces.reading.id_text import text_of, text_of_json
from kvsim_traces.reading.ledger import UNSTATED
from kvsim_traces.reading.options import ReadOptions
from kvsim_traces.reading.rows import BadRow, BlockSize, Name, PromptTokens, Record, Row, Time, Tokens, WholeRow, to_row
from kvsim_traces.reading.times import checked_number

_USUAL_LEVELS = 4  # of requests within requests
_raw_entries = msgspec.json.Decoder(list[RawFields]).decode


class WekaRow(WholeRow, kw_only=True):
    requests: list[Any]
    block_size: BlockSize | None = None
    hash_id_scope: str = "local"

    @staticmethod
    def decode(line: bytes) -> Record:
        return decode_record(line, _with_id_text)


class _IdText(NamedTuple):
    """Stands in a record for a list of ids that was not decoded."""

    text: bytes


def _with_id_text(fields: RawFields, levels: int = _USUAL_LEVELS) -> Record:
    record: Record = {}
    for key, raw in fields.items():
        if key == "requests" and levels:
            record[key] = [_with_id_text(entry, levels - 1) for entry in _raw_entries(raw)]
        elif key == "hash_ids" and (text := text_of_json(raw)) is not None:
            record[key] = _IdText(text)
        else:
            record[key] = msgspec.json.decode(raw)
    return record


class Call(Row):
    t: Time
    prompt_tokens: PromptTokens = msgspec.field(name="in")
    out: Tokens
    hash_ids: list[Name]
    model: Name | None = None
    api_time: Time | None = None
    think_time: Time | None = None
    """The seconds from the end of its agent's last call to its own start."""


class Subagent(Row):
    t: Time
    requests: list[Any]
    duration_ms: Time | None = None


class _FoundCall(NamedTuple):
    call: Call
    ids: bytes
    time: float
    markers: tuple[float, ...]
    """The times of the subagents that it lies in, from the outermost."""
    records: tuple[Record, ...]
    """Its own record, and then those of its subagents from the innermost."""
    place: str
    """Names its subagent by where that stands in the lists of requests, as in "4" or "4.2". The main agent has none."""


def _call_and_ids(entry: object) -> tuple[Call, bytes]:
    if isinstance(entry, dict) and isinstance(ids := entry.get("hash_ids"), _IdText):
        return to_row(entry | {"hash_ids": []}, Call), ids.text
    call = to_row(entry, Call)
    return call, text_of(call.hash_ids)


def _facts(found: _FoundCall) -> Record:
    """The attributes that a call has by its place and its times."""
    times_s = {"e2e_ms": found.call.api_time, "think_ms": found.call.think_time}
    facts: dict[str, object] = {name: _in_ms(seconds) for name, seconds in times_s.items()}
    return facts | {"request_kind": "subagent" if found.place else "main", "subagent_id": found.place}


def _in_ms(seconds: Time | None) -> object:
    """What is no number stays as it is, for the attributes' reader to name."""
    try:
        return None if seconds is None else checked_number("a time", seconds, MAX_SPAN_S) * 1000
    except BadRow:
        return seconds


def _marks_an_end(found: _FoundCall, main_ends_s: list[float]) -> bool | None:
    """Whether its subagent's marker, read as an end and not a start, puts the spawn nearer a main call's end."""
    duration_ms = to_row(found.records[-1], Subagent).duration_ms
    if not isinstance(duration_ms, int | float) or not main_ends_s:
        return None
    starts_s = found.markers[0] - duration_ms / 1000, found.markers[0]
    if_end, if_start = (min(abs(start_s - end_s) for end_s in main_ends_s) for start_s in starts_s)
    return if_end < if_start


class Weka(Format[WekaRow]):
    """WEKA's and SemiAnalysis's agent conversations: one object each, with its own ids, clock and subagents."""

    row_type = WekaRow
    marks: ClassVar = {"requests"}
    attribute_keys: ClassVar = {"stop": "stop_reason"}
    id_tokens = 64
    own_clocks = True
    start_rate = 1 / 60
    nests_requests: ClassVar = True

    def __init__(self, options: ReadOptions, sample: Record) -> None:
        super().__init__(options, sample)
        self._conversations = 0
        self._marks_ends: list[bool | None] = []  # of each subagent
        self._markers: list[tuple[float, float]] = []  # of each call: its subagent's time, and the sum of all above it

    def add(self, row: WekaRow) -> None:
        if row.hash_id_scope.lower() not in ("local", "global"):
            raise BadRow(f"hash_id_scope is {brief(row.hash_id_scope)}: expected local or global")
        calls = list(self._calls(row.requests, (), (), ""))  # all are checked before any is entered
        self._conversations += 1
        self._weigh_markers(calls)
        local = row.hash_id_scope.lower() == "local" and self.options.id_scope is None
        first_lane = len(self.ledger.lane_row)
        for found in calls:
            call, ids, time, markers, records, _ = found
            scope, size = (self._conversations if local else 0, call.model), row.block_size or UNSTATED
            self.ledger.add(time, call.prompt_tokens, call.out, ids, size, scope, self._conversations)
            for record in (*records, _facts(found)):
                self.attributes.read(record)
            for record in reversed(records) if self.options.columns else ():
                self.attributes.read(self.inner_columns.of(record, row.record))
            self._markers.append((markers[-1] if markers else 0, sum(markers)))
        if local:
            self.ledger.lanes.forget_ids(first_lane)

    def finish(self) -> None:
        """Puts the subagents' calls on the conversation's clock."""
        times: list[Any] = self.ledger.times
        if not any(total for _, total in self._markers):
            return
        # On the conversation's clock, no call of a subagent could come before its marker.
        early = any(time < marker - 0.001 for time, (marker, _) in zip(times, self._markers, strict=True))
        reading = self.options.subagent_times or ("relative" if early else "absolute")
        self.assumptions.append(f"Subagents' times are read as {reading} (--subagent-times).")
        if self._marks_ends.count(True) > self._marks_ends.count(False) and not self.options.subagent_times:
            self.assumptions.append("Their markers look like ends; --subagent-times until-marker starts them sooner.")
        if reading != "absolute":
            times[:] = [time + total for time, (_, total) in zip(times, self._markers, strict=True)]

    def _weigh_markers(self, calls: list[_FoundCall]) -> None:
        ends_s = [
            one.time + one.call.api_time
            for one in calls
            if not one.place and isinstance(one.call.api_time, int | float)
        ]
        subagents = {one.place: one for one in calls if len(one.markers) == 1}
        self._marks_ends += [_marks_an_end(one, ends_s) for one in subagents.values()]

    def _start_s(self, subagent: Subagent) -> float:
        marker_s = checked_number("t", subagent.t)
        if self.options.subagent_times != "until-marker" or subagent.duration_ms is None:
            return marker_s
        return max(marker_s - checked_number("duration_ms", subagent.duration_ms) / 1000, 0)

    def _calls(
        self, entries: list[Any], markers: tuple[float, ...], around: tuple[Record, ...], place: str
    ) -> Iterator[_FoundCall]:
        if len(markers) > MAX_NESTING:
            raise BadRow(f"subagents are nested deeper than the limit of {MAX_NESTING} levels")
        for index, entry in enumerate(entries):
            try:
                if isinstance(entry, dict) and "requests" in map(squash, entry):
                    subagent = to_row(entry, Subagent)
                    inner = (*markers, self._start_s(subagent)), (entry, *around)
                    yield from self._calls(subagent.requests, *inner, f"{place}.{index}".removeprefix("."))
                else:
                    call, ids = _call_and_ids(entry)
                    yield _FoundCall(call, ids, checked_number("t", call.t), markers, (entry, *around), place)
            except BadRow as error:
                raise BadRow(f"requests[{index}]: {error}") from None
