import dataclasses

from kvsim_base.errors import brief
from kvsim_base.sources import Source
from kvsim_traces.formats.text.base import Call
from kvsim_traces.formats.text.chat import Chat, is_from_aiperf
from kvsim_traces.reading.rows import Record
from kvsim_traces.text.conversation import Conversation, Message, PlainText
from kvsim_traces.text.fields import Fields
from kvsim_traces.text.responses import NO_HISTORY, History


@dataclasses.dataclass(slots=True)
class _Session:
    history: History = NO_HISTORY
    answer: Message | None = None
    tools: list[Record] = dataclasses.field(default_factory=list)


class AiPerf(Chat):
    """AIPerf's rows of text: messages, a payload or a text_input, with times in ms. Needs --tokenizer."""

    time_unit = "ms"

    @classmethod
    def recognises(cls, sample: Record) -> bool:
        return is_from_aiperf(sample) and super().recognises(sample)

    def prepare(self, sources: list[Source]) -> list[Source]:
        self._delta_sessions: dict[str, _Session] = {}
        return super().prepare(sources)

    def add_record(self, record: Record) -> None:
        self._row = Fields(record, "the row")
        super().add_record(record)

    def add_turn(self, call: Call, body: Fields, response_id: str) -> None:
        """In a session with `message_mode: delta`, a row holds only what its turn adds."""
        row, name = self._row, str(call.envelope.session_id)
        body.take("message_mode")
        if row.has("output_length") and not row.has("text_input") and call.answer is None:
            self.reading.note("Beside messages, output_length is only a limit. Answers that are assumed to reach it")
        mode = row.text("message_mode").strip().lower()
        if mode not in ("", "delta", "full"):
            self.reading.warn("rows with these values of message_mode are read as whole prompts", brief(mode, 40))
        if call.envelope.session_id in (None, "") or (mode != "delta" and (mode or name not in self._delta_sessions)):
            super().add_turn(call, body, response_id)
            return
        if isinstance(call.prompt, PlainText):
            call.prompt = Conversation([Message("text_input (user)", "user", [call.prompt.text])])
        if isinstance(call.prompt, Conversation):
            self._continue(self._delta_sessions.setdefault(name, _Session()), call, call.prompt)
        self.enter(call)

    def _continue(self, session: _Session, call: Call, conversation: Conversation) -> None:
        added = conversation.messages
        if session.answer and not (added and added[0].role == "assistant"):
            session.history = session.history.extended([session.answer])
        conversation.messages = [*session.history.messages(), *added]
        conversation.tools = session.tools = conversation.tools or session.tools
        session.history = session.history.extended(added)
        session.answer = call.answer if isinstance(call.answer, Message) else None
        if call.answer is None and call.usage.output_tokens:  # AIPerf puts the live answer into the history
            mark = self.reading.stand_ins.new_mark("answer", call.usage.output_tokens)
            session.answer = Message("", "assistant", [mark])
            call.answer = list(self.reading.stand_ins.tokens_by_mark[mark])
