"""Public tables of lengths alone. Each is a plain table with column names of its own."""

from typing import ClassVar

from kvsim_base.keys import squash
from kvsim_traces.formats.table import Table, TableRow
from kvsim_traces.reading.rows import Record, Tokens


class LengthsRow(TableRow):
    ALIASES: ClassVar = {
        **dict.fromkeys(["ContextTokens", "num_prefill_tokens", "Request tokens"], "input_length"),
        **dict.fromkeys(["GeneratedTokens", "num_decode_tokens", "Response tokens"], "output_length"),
    }


class BurstGptRow(LengthsRow):
    input_length: Tokens


class _Lengths(Table):
    row_type: ClassVar = LengthsRow
    turns_are_ambiguous = False
    prompt_column: ClassVar[str]

    @classmethod
    def recognises(cls, sample: Record) -> bool:
        return squash(cls.prompt_column) in map(squash, sample)


class Azure(_Lengths):
    """Azure's LLM inference traces: dates and lengths, no ids."""

    prompt_column = "ContextTokens"


class Vidur(_Lengths):
    """Vidur's processed traces: seconds and lengths, no ids."""

    prompt_column = "num_prefill_tokens"


class BurstGpt(_Lengths):
    """BurstGPT: seconds, lengths, models and conversations, no ids."""

    row_type = BurstGptRow
    prompt_column = "Request tokens"

    def finish(self) -> None:
        super().finish()
        if failed := self.ledger.prompt_tokens.count(0):
            self.assumptions.append(f"Failed requests, logged with no prompt, each take one step: {failed:,}.")
