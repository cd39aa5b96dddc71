"""A request, as a paged cache sees it. Compiled."""

from typing import Final

from mypy_extensions import i64, mypyc_attr

from kvsim.cache.pool.table import BlockTable
from kvsim_traces.blocks import Lane, Request

ENDLESS_TOKENS: Final = 1 << 40
"""More than any sequence has."""
NO_TABLE: Final = BlockTable(-1, [], 0)


@mypyc_attr(acyclic=True, free_list_len=1)
class Sequence:
    """A request's tokens so far, and the blocks that hold their KV."""

    def __init__(self, request: Request, arrival_ns: int) -> None:
        self.request = request
        self.arrival_ns = arrival_ns
        self.prompt_tokens: i64 = request.prompt_tokens
        self.tokens: i64 = request.prompt_tokens  # the prompt and the answer so far
        # Positions in those tokens. They differ only while a step is under way, or after a preemption.
        self.computed_tokens: i64 = 0  # where the latest step that is planned for it ends
        self.settled_tokens: i64 = 0  # where the latest step that has ended for it ended
        self.cacheable_tokens: i64 = 0  # up to where the engine would have cached its blocks by now

        # The cache keeps these.
        self.table = NO_TABLE  # until its first lookup
        self.hit_blocks: i64 = 0  # what its latest lookup found
        self.junction_blocks: i64 = 0  # where full attention alone could have resumed, if that was further
        self.slide_at_tokens: i64 = ENDLESS_TOKENS  # it leaves no blocks behind until this many are settled
        self.allocated_tokens: i64 = 0  # those that its blocks can take
        self.dropped_tokens: i64 = 0  # those that token eviction has dropped
        self.shed_at_tokens: i64 = ENDLESS_TOKENS  # it sheds no blocks until this many are settled
        self.is_loading = False  # whether it waits for blocks from a lower tier, or from a prefill replica

    def most_hit_blocks(self, block_size: i64) -> i64:
        """Its last token is always computed."""
        return (self.tokens - 1) // block_size

    def has_answered(self) -> bool:
        is_prefilled = self.settled_tokens >= self.prompt_tokens
        return is_prefilled and self.tokens >= self.prompt_tokens + self.request.output_tokens

    def path(self) -> list[Lane]:
        """The lanes that its blocks lie on."""
        return self.request.tip.path()
