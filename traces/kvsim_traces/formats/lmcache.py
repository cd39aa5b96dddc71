from typing import Any, ClassVar

from kvsim_traces.reading.format import Format
from kvsim_traces.reading.rows import Name, Row, Time, Tokens, checked_tokens


class LmCacheRow(Row):
    timestamp: Time
    seq_len: Tokens
    chunk_hashes: list[Name]
    chunk_size: Tokens = 0
    model_name: Name | None = None
    cache_salt: Name | None = None


class LmCache(Format[LmCacheRow]):
    """LMCache's lookup logs: a hash for each full chunk, and no output lengths."""

    row_type = LmCacheRow
    marks: ClassVar = {"chunk_hashes"}
    id_tokens = 256
    _without_length = 0

    def add(self, row: LmCacheRow) -> None:
        # The server writes 0 for a size that it does not know.
        tokens = checked_tokens("the prompt", row.seq_len or len(row.chunk_hashes) * row.chunk_size, least=1)
        self._without_length += not row.seq_len
        ids: Any = row.chunk_hashes
        self.ledger.add(row.timestamp, tokens, None, ids, row.chunk_size, (row.model_name, row.cache_salt or None))

    def finish(self) -> None:
        if self._without_length:
            self.assumptions.append(f"Rows with a seq_len of 0 are as long as their chunks: {self._without_length:,}.")
