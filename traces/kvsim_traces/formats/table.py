from typing import ClassVar

from kvsim_base.errors import InputError
from kvsim_base.keys import squash
from kvsim_traces.formats.usage.cache_counts import CACHE_WRITE_NAMES, SUMS_THREE_COUNTS
from kvsim_traces.lanes import Ids
from kvsim_traces.reading.format import HAS_IDS, Format
from kvsim_traces.reading.id_text import text_of
from kvsim_traces.reading.ledger import EXACT, MISSING, UNSTATED
from kvsim_traces.reading.rows import (
    Adapter,
    BlockSize,
    Name,
    PromptTokens,
    Row,
    Time,
    Tokens,
    checked_tokens,
    scope_of,
)
from kvsim_traces.reading.times import delay_ns


class TableRow(Row):
    ALIASES: ClassVar = {
        **dict.fromkeys(["prompt_tokens", "input_tokens", "input_toks"], "input_length"),
        **dict.fromkeys(["output_tokens", "completion_tokens", "output_toks"], "output_length"),
        **dict.fromkeys(["ids", "block_ids", "block_hashes"], "hash_ids"),
        **dict.fromkeys(["conversation", "conversation_id", "session"], "session_id"),
        "delay_ms": "delay",
        "model_name": "model",
    }
    FALLBACKS: ClassVar = {"cache_creation_input_tokens": CACHE_WRITE_NAMES}
    TAKES_ID_TEXT: ClassVar = True
    input_length: PromptTokens
    cache_creation_input_tokens: Tokens | None = None
    cache_read_input_tokens: Tokens | None = None
    output_length: Tokens | None = None
    timestamp: Time | None = None
    hash_ids: list[Name] | None = None
    block_size: BlockSize | None = None
    session_id: Name | None = None
    delay: Time | None = None
    tool_wait_ms: Time | None = None
    model: Name | None = None
    adapter: Adapter | None = None
    cache_salt: Name | None = None


class Table(Format[TableRow]):
    """Any CSV, JSON lines or DataFrame with named columns: time, prompt_tokens, output_tokens, ids and so on."""

    row_type = TableRow
    marks: ClassVar = {"input_length"}
    turns_are_ambiguous = True
    may_lack_ids = True

    def add(self, row: TableRow) -> None:
        has_cache_counts = row.cache_read_input_tokens is not None or row.cache_creation_input_tokens is not None
        if has_cache_counts:
            self._add_cache_counts(row)
        ids: Ids | None = None if row.hash_ids is None else text_of(row.hash_ids)
        scope = scope_of(row.model, row.adapter, row.cache_salt)
        delay = MISSING if row.delay is None else delay_ns(row.delay)
        if row.tool_wait_ms is not None:
            delay = max(delay, 0) + delay_ns(row.tool_wait_ms)
        session: object = row.session_id
        if self.options.assume_history and session not in (None, ""):
            session = session, scope  # another model cannot use the history
        size, sizes = row.block_size or UNSTATED, None
        if prefix_tokens := self.options.assume_prefix:
            if ids is not None:
                raise InputError(HAS_IDS)
            ids, size, sizes = [0], EXACT, [min(prefix_tokens, row.input_length)]
        self.ledger.add(row.timestamp, row.input_length, row.output_length, ids, size, scope, session, delay, sizes)
        if has_cache_counts and "cachedtokens" not in map(squash, self.sample):
            self.attributes.read({"cached_tokens": row.cache_read_input_tokens})

    def _add_cache_counts(self, row: TableRow) -> None:
        """Anthropic's `input_tokens` leave these out. A count by any other name has them in it."""
        if {"inputtokens", "prompttokens", "inputlength"} & set(map(squash, self.sample)) == {"inputtokens"}:
            cache_tokens = (row.cache_creation_input_tokens or 0) + (row.cache_read_input_tokens or 0)
            row.input_length = checked_tokens("the prompt", row.input_length + cache_tokens)
            if SUMS_THREE_COUNTS not in self.assumptions:
                self.assumptions.append(SUMS_THREE_COUNTS)

    def finish(self) -> None:
        if tokens := self.options.assume_prefix:
            self.assumptions.append(
                f"Sharing is assumed, not observed: all prompts open with the same {tokens:,} tokens."
            )
