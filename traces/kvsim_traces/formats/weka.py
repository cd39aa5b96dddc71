from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import msgspec

from kvsim_base.errors import brief
from kvsim_base.keys import squash
from kvsim_base.limits import MAX_NESTING
from kvsim_traces.columns import NS_PER_S
from kvsim_traces.limits import MAX_SPAN_S
from kvsim_traces.reading.format import Format
from kvsim_traces.reading.ledger import UNSTATED
from kvsim_traces.reading.options import ReadOptions
from kvsim_traces.reading.rows import BadRow, BlockSize, Name, PromptTokens, Record, Row, Time, Tokens, WholeRow, to_row
from kvsim_traces.reading.times import checked_number


class WekaRow(WholeRow, kw_only=True):
    requests: list[Any]
    block_size: BlockSize | None = None
    hash_id_scope: str = "local"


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


class _FoundCall(NamedTuple):
    call: Call
    time: float
    markers: tuple[float, ...]
    """The times of the subagents that it lies in, from the outermost."""
    records: tuple[Record, ...]
    """Its own record, and then those of its subagents from the innermost."""


class _Pace(NamedTuple):
    agent: tuple[float, ...]
    api_s: float
    think_s: float | None

    @classmethod
    def of(cls, found: _FoundCall) -> "_Pace":
        api, think = found.call.api_time, found.call.think_time
        if api is None and think is None:
            raise BadRow("a call has neither api_time nor think_time, which --closed-loop needs")
        think_s = None if think is None else checked_number("think_time", think, MAX_SPAN_S)
        return cls(found.markers, checked_number("api_time", api or 0, MAX_SPAN_S), think_s)


class Weka(Format[WekaRow]):
    """WEKA's and SemiAnalysis's agent conversations: one object each, with its own ids, clock and subagents."""

    row_type = WekaRow
    marks: ClassVar = {"requests"}
    attribute_keys: ClassVar = {"stop": "stop_reason"}
    id_tokens = 64
    own_clocks = True
    start_rate = 1 / 60
    has_pauses = True
    nests_requests: ClassVar = True

    def __init__(self, options: ReadOptions, sample: Record) -> None:
        super().__init__(options, sample)
        self._conversations = 0
        self._paces: list[_Pace] = []
        self._markers: list[tuple[float, float]] = []  # of each call: its subagent's time, and the sum of all above it

    def add(self, row: WekaRow) -> None:
        if row.hash_id_scope.lower() not in ("local", "global"):
            raise BadRow(f"hash_id_scope is {brief(row.hash_id_scope)}: expected local or global")
        calls = list(self._calls(row.requests, (), ()))  # all are checked before any is entered
        if self.options.closed_loop:
            self._paces += list(map(_Pace.of, calls))
        self._conversations += 1
        local = row.hash_id_scope.lower() == "local" and self.options.id_scope is None
        for call, time, markers, records in calls:
            ids: Any = call.hash_ids
            scope, size = (self._conversations if local else 0, call.model), row.block_size or UNSTATED
            self.ledger.add(time, call.prompt_tokens, call.out, ids, size, scope, self._conversations)
            for record in records:
                self.attributes.read(record)
            for record in reversed(records) if self.options.columns else ():
                self.attributes.read(self.inner_columns.of(record, row.record))
            self._markers.append((markers[-1] if markers else 0, sum(markers)))

    def finish(self) -> None:
        self._settle_subagent_times()
        if self.options.closed_loop:
            self._close_loop()

    def _close_loop(self) -> None:
        """Gives each call but a conversation's first the pause before it, in place of its time."""
        ledger, end_s = self.ledger, 0.0
        times: list[Any] = ledger.times
        for row, (agent, api_s, think_s) in enumerate(self._paces):
            start_s = times[row]
            if row and ledger.conversation[row] == ledger.conversation[row - 1]:
                if think_s is None or agent != self._paces[row - 1].agent:  # it would count the other agent's calls
                    think_s = min(max(start_s - end_s, 0), MAX_SPAN_S)
                times[row], ledger.delay_ns[row] = None, round(think_s * NS_PER_S)
                end_s = max(end_s, start_s + api_s)
            else:
                end_s = start_s + api_s
        self.assumptions.append(
            "A call comes its think_time after the last one's end, and subagents take turns (--closed-loop)."
        )

    def _settle_subagent_times(self) -> None:
        times: list[Any] = self.ledger.times
        if not any(total for _, total in self._markers):
            return
        # On the conversation's clock, no call of a subagent could come before its marker.
        early = any(time < marker - 0.001 for time, (marker, _) in zip(times, self._markers, strict=True))
        reading = self.options.subagent_times or ("relative" if early else "absolute")
        self.assumptions.append(f"Subagents' times are read as {reading} (--subagent-times).")
        if reading == "relative":
            times[:] = [time + total for time, (_, total) in zip(times, self._markers, strict=True)]

    def _calls(
        self, entries: list[Any], markers: tuple[float, ...], around: tuple[Record, ...]
    ) -> Iterator[_FoundCall]:
        if len(markers) > MAX_NESTING:
            raise BadRow(f"subagents are nested deeper than the limit of {MAX_NESTING} levels")
        for index, entry in enumerate(entries):
            try:
                if isinstance(entry, dict) and "requests" in map(squash, entry):
                    subagent = to_row(entry, Subagent)
                    yield from self._calls(
                        subagent.requests, (*markers, checked_number("t", subagent.t)), (entry, *around)
                    )
                else:
                    call = to_row(entry, Call)
                    yield _FoundCall(call, checked_number("t", call.t), markers, (entry, *around))
            except BadRow as error:
                raise BadRow(f"requests[{index}]: {error}") from None
