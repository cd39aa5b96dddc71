from typing import Any, ClassVar, NamedTuple

from kvsim_base.keys import squash
from kvsim_base.sources import Source
from kvsim_traces.formats.usage.anthropic import Usage
from kvsim_traces.formats.usage.cache_counts import SUMS_THREE_COUNTS
from kvsim_traces.formats.usage.format import UsageFormat
from kvsim_traces.formats.usage.history import Call
from kvsim_traces.reading.options import ReadOptions
from kvsim_traces.reading.rows import BadRow, Name, Record, Row, Time, WholeRow, checked_tokens, scope_of, to_row
from kvsim_traces.reading.user_columns import value_at

_OWN_KEYS = {"parentuuid", "leafuuid", "issidechain", "issnapshotupdate"}
_BOOKKEEPING = "file-history-snapshot", "queue-operation", "permission-mode", "custom-title", "last-prompt"


class Line(WholeRow, kw_only=True):
    type: str
    subtype: Any = None
    uuid: Name | None = None
    parent_uuid: Name | None = None
    session_id: Name | None = None
    is_sidechain: bool = False
    agent_id: Name | None = None
    is_compact_summary: bool = False
    request_id: Name | None = None
    timestamp: Time | None = None
    message: Any = None


class Message(Row):
    id: Name | None = None
    model: Name | None = None
    usage: Record | None = None
    stop_reason: Any = None


class _Thread(NamedTuple):
    """Where an agent's history stands after a line."""

    agent: Name | None
    last_call: Call | None = None
    input_time: Time | None = None
    """When the last user or tool line was written, unless a call has answered it."""
    rewrites: int = 0


class ClaudeCode(UsageFormat[Line]):
    """Claude Code's sessions, as files or as a project's folder, with their forks and subagents."""

    row_type = Line
    reads_subfolders: ClassVar = True

    def __init__(self, options: ReadOptions, sample: Record) -> None:
        super().__init__(options, sample)
        self._calls: dict[str, Call] = {}  # by the id of their message
        self._after_line: dict[str, _Thread] = {}  # by its uuid
        self._latest: dict[tuple[str, Name | None], _Thread] = {}  # by session and agent
        self._errors = self._without_usage = 0
        self._repeated: set[Call] = set()

    @classmethod
    def recognises(cls, sample: Record) -> bool:
        keys, kind = set(map(squash, sample)), value_at(sample, "type")
        has_message = value_at(sample, "message.role") is not None and bool(keys & {"uuid", "sessionid"})
        return isinstance(kind, str) and (bool(keys & _OWN_KEYS) or kind in _BOOKKEEPING or has_message)

    @classmethod
    def claims(cls, sources: list[Source], samples: list[Record]) -> bool:
        """A session's file may open with any amount of bookkeeping, or hold nothing else."""
        keys = [set(map(squash, sample)) for sample in samples]
        if not all("type" in names and "payload" not in names for names in keys):
            return False
        if any(map(cls.recognises, samples)):
            return True
        is_bookkeeping = sources[0].frame is None and all(isinstance(value, str) for value in samples[0].values())
        return is_bookkeeping and any(b'"parentUuid"' in chunk for chunk in sources[0].chunks())

    def add(self, row: Line) -> None:
        session = f"file {self.ledger.file + 1}" if row.session_id is None else str(row.session_id)
        thread = self._thread_before(row, session)
        if row.subtype == "compact_boundary" or row.is_compact_summary:
            thread = thread._replace(rewrites=thread.rewrites + 1)
        if row.type.lower() == "user":
            thread = thread._replace(input_time=row.timestamp)
        elif row.type.lower() == "assistant" and (call := self._call_of(row, session, thread)):
            thread = thread._replace(last_call=call, input_time=None)
        elif row.uuid is None:
            return
        self._latest[session, thread.agent] = thread
        if row.uuid is not None:
            self._after_line[str(row.uuid)] = thread

    def finish(self) -> None:
        self.assumptions.append(f"{SUMS_THREE_COUNTS} A call arrives when the user or tool line before it was written.")
        self.count("Calls that forked sessions repeat are counted once", len(self._repeated))
        self.count("Lines of the model <synthetic> mark errors, and are left out", self._errors)
        self.count("Warning: assistant lines without usage are left out", self._without_usage)
        super().finish()

    def _thread_before(self, row: Line, session: str) -> _Thread:
        """Follows the line's link, which is what tells a rewound history, or subagents that run side by side."""
        agent = (row.agent_id or "unnamed") if row.is_sidechain or row.agent_id else None
        linked = self._after_line.get(str(row.parent_uuid))
        if linked is not None and linked.agent == agent:
            return linked
        latest = self._latest.get((session, agent), _Thread(agent))
        may_be_another = agent == "unnamed" and row.type.lower() == "user"
        return latest._replace(rewrites=latest.rewrites + may_be_another)

    def _call_of(self, row: Line, session: str, thread: _Thread) -> Call | None:
        if row.message is None:
            raise BadRow("message is missing")
        message = to_row(row.message, Message)
        if message.model == "<synthetic>":
            self._errors += 1
            return None
        if message.usage is None:
            self._without_usage += 1
            return None
        usage = to_row(message.usage, Usage)
        prompt_tokens = checked_tokens("the prompt", usage.whole_prompt())
        name = str(message.id or row.request_id or row.uuid or (self.ledger.file, self.ledger.line))
        if call := self._calls.get(name):  # each block of an answer has a line, with the usage so far
            if usage.output_tokens is not None:
                call.output_tokens = max(call.output_tokens or 0, usage.output_tokens)
            if prompt_tokens > call.prompt_tokens:
                call.prompt_tokens, call.cached_tokens = prompt_tokens, usage.cache_read_input_tokens
            call.attributes["stop_reason"] = call.attributes.get("stop_reason") or message.stop_reason
            if call.place[0] != self.ledger.file:
                self._repeated.add(call)
            return call
        kind = "main" if thread.agent is None else "subagent"
        call = Call(
            time=row.timestamp if thread.input_time is None else thread.input_time,
            prompt_tokens=prompt_tokens,
            output_tokens=usage.output_tokens,
            cached_tokens=usage.cache_read_input_tokens,
            conversation=session,
            scope=scope_of(message.model, None, None),
            agent=thread.agent,
            parent=thread.last_call,
            rewrites=thread.rewrites,
            attributes={"request_id": row.request_id or message.id, "kind": kind, "stop_reason": message.stop_reason},
        )
        self.keep(call, row.record)
        return self._calls.setdefault(name, call) if prompt_tokens else None
