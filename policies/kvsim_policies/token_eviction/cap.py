"""When a sequence drops blocks, and how many. That follows from lengths alone. Compiled."""


class TokenCap:
    """Sizes are in tokens, and `spared_blocks` is KVCrush's budget."""

    def __init__(self, block_size: int, start: int, recent: int, most: int, spared_blocks: int) -> None:
        if block_size < 1 or min(start, recent) < 1 or spared_blocks < 0:
            raise ValueError("the block size, start and recent must be above 0, and kvcrush 0 or more")
        if start % block_size or recent % block_size or most % block_size:
            raise ValueError(f"start, recent and max must be multiples of the block size, {block_size}")
        if most <= start + recent:
            raise ValueError("max must be above start + recent")
        self.block_size = block_size
        self.start_blocks = start // block_size
        self.recent_blocks = recent // block_size
        self.most_blocks = most // block_size
        self.spared_blocks = spared_blocks

    def excess(self, tokens: int) -> int:
        """The victims among this many cached tokens, before any is spared."""
        return max(tokens // self.block_size - self.most_blocks, 0)

    def dropped(self, tokens: int) -> int:
        excess = self.excess(tokens)
        return excess - self.spared_blocks if excess >= self.spared_blocks else excess

    def quiet_tokens(self, tokens: int) -> int:
        """How many more tokens are sure to come before the next drop."""
        if self.dropped(tokens):
            return 0
        return (max(tokens // self.block_size, self.most_blocks) + 1) * self.block_size - tokens

    def peak_tokens(self, prefill_tokens: int, final_tokens: int) -> int:
        """The most that a sequence holds, if it starts with a prefill and is never preempted."""
        first = prefill_tokens + 1
        spared = self.spared_blocks if max(self.excess(first), 1) >= self.spared_blocks else 0
        return min(max(first, (self.most_blocks + spared + 1) * self.block_size), final_tokens)
