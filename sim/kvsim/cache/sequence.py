"""A request, as a paged cache sees it. Compiled."""

from typing import Final

from kvsim.cache.pool.table import BlockTable
from kvsim_traces.blocks import Lane, Request

ENDLESS_TOKENS: Final = 1 << 40
"""More than any sequence has."""


class Sequence:
    """A request's tokens so far, and the blocks that hold their KV."""

    def __init__(self, request: Request, arrival_ns: int) -> None:
        self.request = request
        self.arrival_ns = arrival_ns
        self.prompt_tokens = request.prompt_tokens
        self.tokens = request.prompt_tokens  # the prompt and the answer so far
        self.computed_tokens = 0  # those that have KV, or get it in a step that is under way
        self.settled_tokens = 0  # those that have KV
        self.cacheable_tokens = 0  # those whose blocks vLLM would have cached by now

        # The cache keeps these.
        self.tables: list[BlockTable] = []  # one for each layer group, from its first lookup on
        self.hit_blocks = 0  # what its latest lookup found
        self.allocated_tokens = 0  # those that its blocks can take
        self.dropped_tokens = 0  # those whose KV it has given up for good
        self.shed_at_tokens = ENDLESS_TOKENS  # until this many are settled, it gives up no blocks
        self.is_loading = False  # whether it waits for blocks from a lower tier

    def path(self) -> list[Lane]:
        """The lanes that its blocks lie on."""
        return self.request.tip.path()
