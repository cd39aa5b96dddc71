import dataclasses
import itertools
from typing import Any, ClassVar

from kvsim_base.sources import Source
from kvsim_traces.formats.usage.format import UsageFormat
from kvsim_traces.formats.usage.history import Call
from kvsim_traces.formats.usage.running_sum import Counts, Report, RunningSum
from kvsim_traces.reading.options import ReadOptions
from kvsim_traces.reading.records import records_of
from kvsim_traces.reading.rows import (
    Name,
    Record,
    Row,
    Time,
    WholeRow,
    checked_tokens,
    scope_of,
    to_row,
)
from kvsim_traces.reading.user_columns import value_at

_LINE_TYPES = "session_meta", "turn_context", "response_item", "event_msg", "compacted", "token_usage_record"
_COMPACTIONS = "compacted", "compaction", "context_compacted"


class Line(WholeRow, kw_only=True):
    type: str
    timestamp: Time | None = None
    session_id: Name | None = None
    payload: Record | None = None


class Payload(Row):
    type: Any = None
    role: Any = None
    model: Any = None
    info: Record | None = None


@dataclasses.dataclass
class _Session:
    """One rollout, as far as it has been read."""

    name: str
    parent: str | None = None
    is_subagent: bool = False
    model: str | None = None
    rewrites: int = 0
    last_call: Call | None = None
    has_own_calls: bool = False
    usage: RunningSum = dataclasses.field(default_factory=RunningSum)
    input_time: Time | None = None
    sent_time: Time | None = None
    """The time of the last input before the model began the answer whose usage is still to come."""


class Codex(UsageFormat[Line]):
    """Codex's rollouts, as files or as the folder of its sessions, with their forks."""

    row_type = Line
    reads_subfolders: ClassVar = True

    def __init__(self, options: ReadOptions, sample: Record) -> None:
        super().__init__(options, sample)
        self._file, self._last_type, self._session = -1, "", _Session("")
        self._calls: dict[object, Call] = {}  # by their counts, together with their session or their time
        self._parents: dict[str, str | None] = {}
        self._replayed = 0

    @classmethod
    def recognises(cls, sample: Record) -> bool:
        return value_at(sample, "type") in _LINE_TYPES and isinstance(value_at(sample, "payload"), dict)

    def prepare(self, sources: list[Source]) -> list[Source]:
        """Puts each fork behind its parent, whose events it replays under new times."""
        heads = {source.name: _head(source) for source in sources}
        parents = dict(heads.values())

        def depth(source: Source) -> int:
            chain = [heads[source.name][0]]
            while (parent := parents.get(chain[-1])) and parent not in chain:
                chain.append(parent)
            return len(chain)

        return sorted(sources, key=depth)

    def add(self, row: Line) -> None:
        if self._file != self.ledger.file:
            self._file, self._last_type, self._session = self.ledger.file, "", _Session(f"file {self.ledger.file + 1}")
        session, payload = self._session, to_row(row.payload or {}, Payload)
        kind = str(payload.type) if row.type in ("event_msg", "response_item") else row.type
        if kind == "session_meta":
            self._open(row.payload or {})
        elif kind == "turn_context" and payload.model:
            session.model = str(payload.model)
        elif kind in _COMPACTIONS:
            session.rewrites += 1
        elif kind in ("token_count", "token_usage_record"):
            if counts := session.usage.new_call(kind, to_row(payload.info or row.payload or {}, Report)):
                self._count(row, counts)
        elif kind == "user_message" or kind.endswith("_output") or payload.role in ("user", "developer"):
            session.input_time = row.timestamp
        elif row.type == "response_item" and session.sent_time is None:
            session.sent_time, session.input_time = session.input_time or row.timestamp, None
        self._last_type = row.type

    def finish(self) -> None:
        self.assumptions.append(
            "A call arrives with the user or tool line before it, or else when its usage was logged."
        )
        self.count("Calls that forked sessions replay are counted once", self._replayed)
        orphans = sum(parent is not None and parent not in self._parents for parent in self._parents.values())
        self.count(
            "Warning: a fork whose parent is not in the log counts what it replays as its own. Such forks", orphans
        )
        super().finish()

    def _open(self, meta: Record) -> None:
        name, parent = _names(meta)
        session = self._session
        if self._last_type == "session_meta" or (name and name == session.parent and not session.has_own_calls):
            session.parent = session.parent or (name if name != session.name else None)  # a replay of the parent's
        else:
            session = self._session = _Session(name or session.name, parent, bool(value_at(meta, "source.subagent")))
        self._parents[session.name] = session.parent

    def _count(self, row: Line, counts: Counts) -> None:
        """Keeps a call, unless it is in the part of a fork that replays its parent."""
        session = self._session
        time = session.sent_time or session.input_time or row.timestamp
        session.sent_time, session.input_time = None, session.input_time if session.sent_time else None
        figures = session.usage.total, counts
        parents_key: object = figures, "session", session.parent
        keys: list[object] = [(figures, "session", session.name), (figures, "time", row.timestamp or session.name)]
        call = None if session.has_own_calls else next(filter(None, map(self._calls.get, [parents_key, *keys])), None)
        if call:
            self._replayed += 1
            session.rewrites = call.rewrites
        else:
            call = self._call(row, time, counts)
            self.keep(call, row.record)
            session.has_own_calls = True
        if session.parent is not None and session.parent not in self._parents:
            keys.append(parents_key)  # it stands in for the absent parent, so that other forks find their replays
        self._calls |= dict.fromkeys(keys, call)
        session.last_call = call

    def _call(self, row: Line, time: Time | None, counts: Counts) -> Call:
        session = self._session
        return Call(
            time=time,
            prompt_tokens=counts.input_tokens,
            output_tokens=checked_tokens("the answer", counts.output_tokens),
            cached_tokens=counts.cached_input_tokens,
            conversation=session.name if row.session_id is None else row.session_id,
            scope=scope_of(session.model, None, None),
            parent=session.last_call,
            rewrites=session.rewrites,
            attributes={"kind": "subagent" if session.is_subagent else "main"},
        )


def _names(meta: object) -> tuple[str | None, str | None]:
    """Returns the id of a session, and of the one that it was forked from."""
    name, parent = value_at(meta, "id"), value_at(meta, "forked_from_id")
    return str(name) if name else None, str(parent) if parent else None


def _head(source: Source) -> tuple[str | None, str | None]:
    """Returns the same from a file's first lines. An older fork names its parent only by replaying that one's line."""
    lines = [record for _, record in itertools.islice(records_of(source), 2)]
    metas = [_names(value_at(line, "payload")) for line in lines if value_at(line, "type") == "session_meta"]
    return (metas[0][0], metas[0][1] or (metas[1][0] if metas[1:] else None)) if metas else (None, None)
