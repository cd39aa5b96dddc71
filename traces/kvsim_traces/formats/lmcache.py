from typing import Any, ClassVar

from kvsim_traces.reading.format import Format
from kvsim_traces.reading.rows import Adapter, BadRow, Name, Row, Time, Tokens, checked_tokens, fields_in, scope_of

_CHUNK_TOKENS = 256


class LmCacheRow(Row):
    FALLBACKS: ClassVar = {"seq_len": ["prompt_tokens"]}
    timestamp: Time
    chunk_hashes: list[Name]
    seq_len: Tokens | None = None
    chunk_size: Tokens = 0
    model_name: Name | None = None
    session_id: Name | None = None
    output_tokens: Tokens | None = None
    adapter: Adapter | None = None
    cache_salt: Name | None = None


class LmCache(Format[LmCacheRow]):
    """LMCache's lookup and file_hash logs: a hash for each full chunk, and no output lengths."""

    row_type = LmCacheRow
    marks: ClassVar = {"chunk_hashes"}
    attribute_keys: ClassVar = {"lookup_id": "request_id"}
    id_tokens = _CHUNK_TOKENS
    _without_length = _without_chunks = 0

    def add(self, row: LmCacheRow) -> None:
        size = self.options.trace_block_size or row.chunk_size
        if row.seq_len is None:  # as in all rows of a file_hash log
            if "seq_len" in fields_in(self.sample, LmCacheRow):
                raise BadRow("seq_len is missing")
            if not row.chunk_hashes:
                self._without_chunks += 1
                return
            size = size or _CHUNK_TOKENS
        # The server writes 0 for a size that it does not know.
        tokens = checked_tokens("the prompt", row.seq_len or len(row.chunk_hashes) * size, least=1)
        self._without_length += not row.seq_len
        ids: Any = row.chunk_hashes
        scope = scope_of(row.model_name, row.adapter, row.cache_salt)
        self.ledger.add(row.timestamp, tokens, row.output_tokens, ids, row.chunk_size, scope, row.session_id)

    def finish(self) -> None:
        if self._without_length:
            self.assumptions.append(
                f"Rows with no seq_len, or one of 0, are as long as their chunks, which hold {_CHUNK_TOKENS} tokens "
                f"unless chunk_size or --trace-block-size says otherwise: {self._without_length:,}."
            )
        if self._without_chunks:
            self.assumptions.append(
                f"Lookups with neither a length nor a chunk are left out: {self._without_chunks:,}."
            )
