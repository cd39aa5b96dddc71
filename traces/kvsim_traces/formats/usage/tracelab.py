"""TraceLab's rounds of coding agents: as it publishes them, and as the CSV that its replay tool reads."""

import itertools
from collections import defaultdict
from typing import Any, ClassVar

from kvsim_base.keys import squash
from kvsim_traces.columns import NS_PER_S
from kvsim_traces.formats.usage.format import UsageFormat
from kvsim_traces.formats.usage.history import Call
from kvsim_traces.reading.options import ReadOptions
from kvsim_traces.reading.rows import (
    BadRow,
    Name,
    Record,
    Row,
    Time,
    Tokens,
    WholeRow,
    checked_tokens,
    scope_of,
    to_row,
)
from kvsim_traces.reading.times import as_number, delay_ns, sort_key
from kvsim_traces.reading.user_columns import decoded

_INPUT_EVENTS = "user_message", "tool_result"


class Round(WholeRow, kw_only=True):
    FALLBACKS: ClassVar = {"input_tokens_total": ["prompt_tokens"]}
    session_id: Name
    model: Name | None = None
    input_tokens_total: Tokens | None = None
    prefix_tokens: Tokens = 0
    """What the provider served from its cache, which may be less than was shared."""
    newly_append_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    timestamp: Time | None = None
    timing_events: Any = None


class Event(Row):
    event_type: str = ""
    timestamp: Time | None = None


class TraceLab(UsageFormat[Round]):
    """TraceLab's JSON lines: a row for each round of a coding agent, with its counts and its events."""

    row_type = Round
    attribute_keys: ClassVar = {"trace_key": "request_id"}

    @classmethod
    def recognises(cls, sample: Record) -> bool:
        keys = set(map(squash, sample))
        return "newlyappendtokens" in keys or {"inputtokenstotal", "roundindex"} <= keys

    def add(self, row: Round) -> None:
        parts = None if row.newly_append_tokens is None else row.prefix_tokens + row.newly_append_tokens
        total = parts if row.input_tokens_total is None else row.input_tokens_total
        if total is None:
            raise BadRow("input_tokens_total is missing")
        call = Call(
            time=_sent_time(row.timing_events) if row.timestamp is None else row.timestamp,
            prompt_tokens=total,
            output_tokens=row.output_tokens,
            cached_tokens=row.prefix_tokens,
            conversation=row.session_id,
            scope=scope_of(row.model, None, None),
        )
        self.keep(call, row.record)


def _sent_time(timing_events: object) -> Time | None:
    """Returns the time of the last input before the model's first output, or else of the first event."""
    entries = decoded(timing_events) or []
    if not isinstance(entries, list):
        raise BadRow("timing_events is no list")
    events = [to_row(entry, Event) for entry in entries]
    timed = [
        (sort_key(e.timestamp), e.event_type not in _INPUT_EVENTS, e.timestamp)
        for e in events
        if e.timestamp is not None
    ]
    timed.sort(key=lambda event: event[:2])
    inputs = list(itertools.takewhile(lambda event: not event[1], timed))
    return (inputs or timed[:1])[-1][2] if timed else None


class ReplayRound(WholeRow, kw_only=True):
    ALIASES: ClassVar = {"round_index": "round_idx", "output_tokens": "output_len"}
    FALLBACKS: ClassVar = {"session_id": ["conversation"]}
    session_id: Name
    round_idx: Tokens | None = None
    timestamp: Time | None = None
    """When its session starts."""
    prefix_len: Tokens
    input_len: Tokens
    """Only the part after the prefix."""
    output_len: Tokens
    tool_wait_after_ms: Time | None = None
    model: Name | None = None


class TraceLabCsv(UsageFormat[ReplayRound]):
    """TraceLab's CSV for replay: each round's reused and new tokens, and the wait after it."""

    row_type = ReplayRound
    marks: ClassVar = {"session_id", "prefix_len", "input_len"}
    time_unit = "ms"
    sharing_rule = "a round opens with prefix_len tokens of the last round's prompt and answer, and adds input_len"

    def __init__(self, options: ReadOptions, sample: Record) -> None:
        super().__init__(options, sample)
        self.holds_answers = True
        # Each session's rounds by their numbers, with the wait after each.
        self._sessions: dict[str, dict[int, tuple[Call, int | None]]] = defaultdict(dict)

    def add(self, row: ReplayRound) -> None:
        session = row.session_id
        rounds = self._sessions[f"{self.ledger.file} {session}"]
        number = len(rounds) if row.round_idx is None else row.round_idx
        if number in rounds:
            raise BadRow(f"its session has a round {number} already")
        wait_ns = None if row.tool_wait_after_ms is None else delay_ns(row.tool_wait_after_ms)
        call = Call(
            time=_as_start(row.timestamp),
            prompt_tokens=checked_tokens("the prompt", row.prefix_len + row.input_len, least=1),
            output_tokens=row.output_len,
            cached_tokens=row.prefix_len,
            conversation=f"{session} of file {self.ledger.file + 1}" if self.ledger.file else session,
            scope=scope_of(row.model, None, None),
            rewrites=number,  # each round says for itself how much it keeps
        )
        self.keep(call, row.record)
        rounds[number] = call, wait_ns

    def finish(self) -> None:
        """Gives each later round the wait after the one before, in place of its session's start."""
        self.calls = []
        own_times = without_wait = 0
        for rounds in filter(None, self._sessions.values()):
            ordered = [rounds[number] for number in sorted(rounds)]
            self.calls += [call for call, _ in ordered]
            start = ordered[0][0].time
            for (_, wait_ns), (call, _) in itertools.pairwise(ordered):
                if call.time in (start, None):
                    without_wait += wait_ns is None
                    call.time, call.delay_ns = (
                        None,
                        round(self.options.think_s * NS_PER_S) if wait_ns is None else wait_ns,
                    )
                else:
                    own_times += 1
        starts = [min(rounds) for rounds in self._sessions.values() if rounds]
        self.count(
            "Warning: sessions that lack their first rounds, as a row of totals would",
            len(starts) - starts.count(min(starts, default=0)),
        )
        self.count("Later rounds whose time is not their session's start arrive at that time", own_times)
        self.count(f"Rounds with no wait before them come {self.options.think_s:g} s later (--think-s)", without_wait)
        super().finish()


def _as_start(time: Time | None) -> Time | None:
    """Returns a number as such, so that a start is the same however each row spells it."""
    number = None if time is None else as_number(time)
    return time if number is None else number
