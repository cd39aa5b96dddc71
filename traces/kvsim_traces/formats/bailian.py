from typing import ClassVar

from kvsim_base.errors import InputError
from kvsim_traces.reading.format import Format
from kvsim_traces.reading.id_text import text_of
from kvsim_traces.reading.options import ReadOptions
from kvsim_traces.reading.rows import Name, PromptTokens, Record, Row, Time, Tokens


class BailianRow(Row, kw_only=True):
    FALLBACKS: ClassVar = {"input_length": ["prompt_tokens"]}
    TAKES_ID_TEXT: ClassVar = True
    chat_id: Name
    parent_chat_id: Name = -1
    timestamp: Time
    input_length: PromptTokens
    output_length: Tokens
    hash_ids: list[Name]


class Bailian(Format[BailianRow]):
    """Qwen Bailian: Mooncake's keys, but in seconds, with an id for each 16 tokens and a link to the last turn."""

    row_type = BailianRow
    marks: ClassVar = {"chat_id", "parent_chat_id", "input_length"}
    attribute_keys: ClassVar = {"type": "kind"}
    id_tokens = 16
    id_scope = "file"  # each file has its own salt

    def __init__(self, options: ReadOptions, sample: Record) -> None:
        super().__init__(options, sample)
        if options.id_scope == "conversation":
            raise InputError("Bailian's ids are alike throughout a file; leave --id-scope conversation out")
        self._chats: list[tuple[int, str]] = []
        self._parents: dict[tuple[int, str], tuple[int, str]] = {}

    def add(self, row: BailianRow) -> None:
        chat = self.ledger.file, str(row.chat_id)
        self._chats.append(chat)
        if str(row.parent_chat_id) != "-1":
            self._parents[chat] = self.ledger.file, str(row.parent_chat_id)
        self.ledger.add(row.timestamp, row.input_length, row.output_length, text_of(row.hash_ids))

    def finish(self) -> None:
        """Finds each request's conversation by following the links to earlier turns, in any order of the rows."""
        numbers: dict[tuple[int, str], int] = {}
        conversations = 0
        for row, chat in enumerate(self._chats):
            chain = {chat: None}
            while chat not in numbers and chat in self._parents and self._parents[chat] not in chain:
                chat = self._parents[chat]
                chain[chat] = None
            number = numbers.get(chat, conversations)
            conversations += number == conversations
            numbers |= dict.fromkeys(chain, number)
            self.ledger.conversation[row] = number
