"""One replica's cache with vLLM's CPU tier below it: which chunks a request loads and offers. Compiled."""

from typing import Final

from mypy_extensions import i64

from kvsim.cache.groups.group import LayerGroup
from kvsim.cache.paged import PagedCache
from kvsim.cache.sequence import ENDLESS_TOKENS, Sequence
from kvsim.cache.tiers.chunk_store import ChunkStore, Transfer, Visit
from kvsim.cache.tiers.overwrites import OverwriteWatch
from kvsim_policies.run import Release
from kvsim_policies.support.spans import Span, length_of, spans_of
from kvsim_traces.blocks import BlockedTrace, Lane, Request

BUSY: Final = -1
"""In place of a hit: a copy must end before the tier can say."""


class Offload:
    """Where a sequence stands with the tier."""

    def __init__(self, sequence: Sequence, path: list[Lane], most_tokens: i64) -> None:
        self.sequence = sequence
        self.path = path  # in chunks
        self.visit = Visit(sequence.request.index)
        self.most_tokens = most_tokens  # it offers none beyond these
        self.offered_chunks: i64 = 0


class OffloadingCache(PagedCache):
    """Turns a sequence's tokens into the tier's chunks. A scheduler says when, and has the transfers timed."""

    def __init__(self, group: LayerGroup, store: ChunkStore, chunks: BlockedTrace, prompts_only: bool) -> None:
        super().__init__(group)
        self.store = store
        self.chunk_tokens: i64 = chunks.block_size
        self.overwrites = OverwriteWatch(self.chunk_tokens // self.block_size)
        self.pool.evictions = self.overwrites
        self._chunks = chunks
        self._prompts_only = prompts_only
        self._offloads: dict[Sequence, Offload] = {}

    def cached_tokens(self, request: Request, path: list[Lane]) -> int:
        """Chunks that are being copied count, as the request would wait for them."""
        self.store.catch_up()
        on_gpu, size = super().cached_tokens(request, path), self.chunk_tokens
        if size != self.block_size:
            path = self._chunks.requests[request.index].tip.path()
        end = self.store.pool.cached_end(path, on_gpu // size, self._named_chunks(request.prompt_tokens)) * size
        return end if end - on_gpu >= size else on_gpu

    def check(self) -> None:
        super().check()
        self.store.check()

    def arrive(self, sequence: Sequence) -> None:
        super().arrive(sequence)
        self.store.catch_up()
        self.store.pool.requests.arrive(sequence.request, sequence.arrival_ns)

    def admit(self, sequence: Sequence) -> i64:
        self.store.pool.step += 1
        self.store.pool.requests.admit(sequence.request, sequence.arrival_ns)
        return super().admit(sequence)

    def offload_of(self, sequence: Sequence) -> Offload:
        offload = self._offloads.get(sequence)
        if offload is None:
            if self.chunk_tokens == self.block_size:
                path = sequence.path()
            else:
                path = self._chunks.path_with_answer(self._chunks.requests[sequence.request.index])
            most_tokens = sequence.prompt_tokens if self._prompts_only else ENDLESS_TOKENS
            offload = self._offloads[sequence] = Offload(sequence, path, most_tokens)
        return offload

    # Loads.

    def look_below(self, offload: Offload, gpu_tokens: i64) -> i64:
        """Where a hit that ends at this token on the GPU ends in the tier, or BUSY. It may include the last token."""
        offload.offered_chunks = 0
        if offload.visit.transfers:
            return BUSY
        size, most = self.chunk_tokens, self._named_chunks(offload.sequence.tokens)
        if most * size - gpu_tokens < size:
            return gpu_tokens
        lo = gpu_tokens // size
        hi: i64 = self.store.pool.cached_end(offload.path, lo, most)
        is_hit = hi * size - gpu_tokens >= size
        if hi > lo and self.store.is_busy(spans_of(offload.path, lo, hi), is_hit):
            return BUSY
        return hi * size if is_hit else gpu_tokens

    def load(self, offload: Offload, gpu_tokens: i64, hit_tokens: i64) -> Transfer:
        """Takes the GPU blocks for what `look_below` found, and starts to fill them."""
        self.grow(offload.sequence, hit_tokens)
        offload.offered_chunks = hit_tokens // self.chunk_tokens
        spans = spans_of(offload.path, gpu_tokens // self.chunk_tokens, offload.offered_chunks)
        transfer = self.store.load(offload.visit, spans)
        transfer.blocks = (hit_tokens - gpu_tokens) // self.block_size
        return transfer

    # Offers.

    def next_offer_tokens(self, offload: Offload) -> i64:
        """How many tokens a sequence must have for its next offer; ENDLESS_TOKENS if it will make none."""
        tokens = (offload.offered_chunks + 1) * self.chunk_tokens
        return tokens if tokens <= offload.most_tokens else ENDLESS_TOKENS

    def offer(self, offload: Offload, tokens: i64) -> Transfer | None:
        """Offers the whole chunks among these tokens that are still due. Returns the store, if any are missing."""
        lo, hi = offload.offered_chunks, self._offerable_chunks(offload, tokens)
        if hi <= lo:
            return None
        left_over: list[Span] = []
        transfer = self.store.offer(offload.visit, spans_of(offload.path, lo, hi), left_over)
        offload.offered_chunks = left_over[0].lo if left_over else hi
        if transfer is not None:
            transfer.blocks = length_of(transfer.spans) * (self.chunk_tokens // self.block_size)
        return transfer

    def retire(self, sequence: Sequence) -> Offload:
        """Call this when a sequence has finished, before it releases blocks that a store may yet have to copy."""
        self.store.catch_up()  # a decode jump lands no stores
        offload = self._offloads.pop(sequence)
        if offload.visit.transfers or self.next_offer_tokens(offload) < sequence.tokens:
            self.group.prepare_release(sequence.table, sequence)
            self.overwrites.watch(offload.visit, sequence.table)
        return offload

    def finish(self, offload: Offload) -> None:
        """Tells the tier's policy of a finished sequence, after its last offer."""
        sequence, path = offload.sequence, offload.path
        chunks = self._offerable_chunks(offload, sequence.tokens - 1)
        pool, prompt_tokens = self.store.pool, sequence.prompt_tokens
        output_tokens, lookup = sequence.tokens - prompt_tokens, pool.requests.lookup
        release = Release(
            sequence.request.index, path.copy(), chunks, prompt_tokens, output_tokens, pool.free_blocks, lookup
        )
        self.store.finish(offload.visit, spans_of(path, 0, self._named_chunks(sequence.tokens)), release)

    def _offerable_chunks(self, offload: Offload, tokens: i64) -> i64:
        return min(min(tokens, offload.most_tokens) // self.chunk_tokens, self._named_chunks(offload.sequence.tokens))

    def _named_chunks(self, tokens: i64) -> i64:
        """The chunks whose names follow from this many tokens."""
        return (tokens - self._chunks.lookahead_tokens) // self.chunk_tokens
