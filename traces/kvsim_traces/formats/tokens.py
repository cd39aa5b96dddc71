from typing import Annotated, Any, ClassVar, TypeAlias

import msgspec

from kvsim_base.keys import squash
from kvsim_traces.reading.format import Format
from kvsim_traces.reading.ledger import EXACT, MISSING
from kvsim_traces.reading.rows import (
    Adapter,
    Name,
    R,
    Record,
    Row,
    Time,
    Tokens,
    checked_tokens,
    fields_by_key,
    scope_of,
)
from kvsim_traces.reading.times import delay_ns
from kvsim_traces.text.decoder import Decoder

TokenList: TypeAlias = list[Annotated[int, msgspec.Meta(ge=0)]]


class Envelope(Row, kw_only=True):
    """The fields that any row of tokens or text may have besides those."""

    FALLBACKS: ClassVar = {"session_id": ["conversation_id"], "delay_ms": ["delay"], "model": ["model_name"]}
    timestamp: Time | None = None
    delay_ms: Time | None = None
    session_id: Name | None = None
    model: Name | None = None
    adapter: Adapter | None = None
    cache_salt: Name | None = None


class TokensRow(Envelope, kw_only=True):
    ALIASES: ClassVar = {
        **dict.fromkeys(["prompt_token_ids", "input_ids", "token_ids", "input_tok_ids"], "input_tokens"),
        **dict.fromkeys(["output_token_ids", "output_ids", "output_tok_ids"], "output_tokens"),
    }
    FALLBACKS: ClassVar = Envelope.FALLBACKS | {
        "session_id": ["conversation_id", "conversation", "session"],
        "input_tokens": ["prompt_tokens"],
        "output_length": ["completion_tokens", "output_toks"],
    }
    input_tokens: TokenList
    output_tokens: TokenList | Tokens | None = None
    output_length: Tokens | None = None


class TokenFormat(Format[R]):
    """A format whose prompts come down to tokens."""

    id_tokens = 1

    def enter(self, envelope: Envelope, prompt: list[int], answer: list[int] | int | None) -> None:
        """Enters one request in the ledger. The answer is given as its tokens, as their count, or as None."""
        known = answer if isinstance(answer, list) else []
        lengths = (
            checked_tokens("the prompt", len(prompt), least=1),
            checked_tokens("the answer", len(answer)) if isinstance(answer, list) else answer,
        )
        delay = MISSING if envelope.delay_ms is None else delay_ns(envelope.delay_ms)
        ids: Any = prompt + known
        scope = scope_of(envelope.model, envelope.adapter, envelope.cache_salt)
        self.ledger.add(envelope.timestamp, *lengths, ids, EXACT, scope, envelope.session_id, delay)
        self.holds_answers |= bool(known)


class TokenIds(TokenFormat[TokensRow]):
    """Token ids, as in Marconi's traces: input_tokens and output_tokens as lists, times in seconds."""

    row_type = TokensRow

    @classmethod
    def recognises(cls, sample: Record) -> bool:
        prompts = (
            value for key, value in sample.items() if fields_by_key(TokensRow).get(squash(key)) == "input_tokens"
        )
        return any(isinstance(value, list) or str(value).startswith("[") for value in prompts)

    def finish(self) -> None:
        if self.options.tokenizer is not None:
            self.wording = Decoder(self.options.tokenizer)

    def add(self, row: TokensRow) -> None:
        self.enter(
            row,
            row.input_tokens,
            row.output_tokens if row.output_length is None else row.output_tokens or row.output_length,
        )
