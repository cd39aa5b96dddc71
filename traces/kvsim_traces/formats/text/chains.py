"""Follows `previous_response_id` back to the history that a row of the Responses API leaves out."""

from collections import defaultdict
from dataclasses import dataclass

from kvsim_traces.formats.text.base import Call, TextFormat
from kvsim_traces.reading.rows import Name
from kvsim_traces.text.bodies import SYSTEM_KEYS
from kvsim_traces.text.conversation import Conversation, Message
from kvsim_traces.text.responses import NO_HISTORY, History


@dataclass(slots=True)
class _Turn:
    call: Call
    conversation: Conversation
    previous_id: str
    response_id: str
    file: int
    line: int


class Chains:
    """A turn that is logged before the one that it follows waits for it."""

    def __init__(self, format: TextFormat) -> None:
        self._format = format
        self._after: dict[str, tuple[History, Name]] = {}  # each response's history and conversation
        self._waiting_for: dict[str, list[_Turn]] = defaultdict(list)

    def add(self, call: Call, conversation: Conversation, previous_id: str, response_id: str) -> None:
        turn = _Turn(call, conversation, previous_id, response_id, self._format.ledger.file, self._format.ledger.line)
        if previous_id and previous_id not in self._after:
            self._waiting_for[previous_id].append(turn)
        else:
            self._enter_with_followers([turn])

    def finish(self) -> None:
        """Enters the turns whose predecessor never came, first those that open a chain and then any in a circle."""
        logged = {turn.response_id for turns in self._waiting_for.values() for turn in turns}
        for previous_id in sorted(self._waiting_for, key=logged.__contains__):
            self._enter_with_followers(self._waiting_for.pop(previous_id, []))

    def _enter_with_followers(self, turns: list[_Turn]) -> None:
        ledger = self._format.ledger
        place = ledger.file, ledger.line
        for turn in turns:  # the list grows on the way
            ledger.file, ledger.line = turn.file, turn.line
            with self._format.one_of_many():
                self._enter(turn)
            turns += self._waiting_for.pop(turn.response_id, [])
        ledger.file, ledger.line = place

    def _enter(self, turn: _Turn) -> None:
        call, messages = turn.call, turn.conversation.messages
        if turn.previous_id and turn.previous_id not in self._after:
            self._format.reading.warn("requests whose previous response is not in the log lack its history")
        history, name = self._after.get(turn.previous_id, (NO_HISTORY, turn.previous_id or turn.response_id))
        name = call.envelope.session_id = call.envelope.session_id or name
        instructions = [message for message in messages if message.place in SYSTEM_KEYS]  # these are not inherited
        own = messages[len(instructions) :]
        turn.conversation.messages = [*instructions, *history.messages(), *own]
        self._format.enter(call)
        turn.conversation.messages = messages
        if turn.response_id:
            said = [*own, call.answer] if isinstance(call.answer, Message) else own
            self._after[turn.response_id] = history.extended(said), name
