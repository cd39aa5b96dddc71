import dataclasses

from kvsim_base.keys import squash
from kvsim_traces.attributes import CONVERSATION_NAME
from kvsim_traces.formats.text.base import Call, TextFormat
from kvsim_traces.formats.tokens import Envelope
from kvsim_traces.reading.rows import BadRow, Record, fields_by_key, to_row
from kvsim_traces.reading.user_columns import value_at
from kvsim_traces.text.bodies import HARMLESS, conversation_of
from kvsim_traces.text.conversation import Message
from kvsim_traces.text.fields import Fields, keys, parsed
from kvsim_traces.text.messages import as_parts, read_messages, tool_call

_ACCOUNTED_FOR = HARMLESS | keys("id source category language lang title") | set(fields_by_key(Envelope))


class ShareGpt(TextFormat):
    """ShareGPT: each answer of a conversation is a request, with all before it as the prompt. Needs --tokenizer."""

    _conversations = 0

    @classmethod
    def recognises(cls, sample: Record) -> bool:
        turns = value_at(sample, "conversation")  # LMSYS-Chat and WildChat
        return "conversations" in map(squash, sample) or (isinstance(turns, list) and "messages" not in sample)

    def add_record(self, record: Record) -> None:
        row = Fields(record, "the row")
        if row.take("conversations", "conversation") is None:
            raise BadRow("conversations is missing")
        whole = conversation_of(self._messages(row), row, self.reading)
        roles = [message.role for message in whole.messages]
        answers = [index for index in range(1, len(roles)) if roles[index] == "assistant" != roles[index - 1]]
        if roles and answers[-1:] != [len(roles) - 1]:
            self.reading.note("Messages after the last answer are left out. Conversations")
        self._conversations += 1
        envelope = to_row(record, Envelope)
        records = [record, {CONVERSATION_NAME: envelope.session_id}]
        envelope.session_id = self._conversations
        if envelope.timestamp is not None and envelope.delay_ms is None and len(answers) > 1:
            self.reading.note(f"Later turns come {self.options.think_s:g} s after an answer (--think-s). Conversations")
        for index in answers:
            prompt = dataclasses.replace(whole, messages=whole.messages[:index])
            self.enter(Call(envelope, prompt, whole.messages[index], records=records))
            if envelope.timestamp is not None:  # it is the time of the first turn
                envelope.timestamp, envelope.delay_ms = None, envelope.delay_ms or 1000 * self.options.think_s
        self.name_untaken(row, _ACCOUNTED_FOR, "a conversation")

    def _messages(self, row: Fields) -> list[Message]:
        """A `function_call` turn is the model's own, and joins the text that the model said just before it."""
        messages: list[Message] = []
        for index, entry in enumerate(row.items("conversations", "conversation")):
            for message in read_messages(entry, f"conversations[{index}]", self.reading):
                if squash(message.role) in ("functioncall", "toolcall"):
                    message.role = "assistant"
                    calls = as_parts(parsed("".join(message.texts)))
                    if all(isinstance(call, dict) for call in calls):
                        message.texts = []
                        message.calls = [tool_call(Fields(call, message.place), self.reading) for call in calls]
                        if messages and messages[-1].role == "assistant":
                            messages[-1].calls += message.calls
                            continue
                messages.append(message)
        return messages
