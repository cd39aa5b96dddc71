from kvsim_policies.contract import Policy
from kvsim_policies.run import Run


class Tlru(Policy):
    """SGLang's tail-optimised LRU: blocks that the next turn can recompute within a token budget go first.

    It aims at the tail of time to first token, not at hits. Both options are in tokens. SGLang's own defaults, 0 and
    0, make it plain LRU. With windows or states a shortened prefix cannot be resumed, so only whole prefixes that are
    within the budget go first.

    Source: SGLang's `TLRUStrategy`, after Zhang et al., "Tail-Optimized Caching for LLM Inference", arXiv:2510.15152.
    """

    def __init__(self, threshold: int = 8192, next_prompt_estimate: int = 2048) -> None:
        if min(threshold, next_prompt_estimate) < 0:
            raise ValueError("threshold and next_prompt_estimate must be 0 or more")
        self.threshold = threshold
        self.next_prompt_estimate = next_prompt_estimate

    def cut(self, run: Run) -> int:
        kept_blocks = run.deepest - (self.threshold - self.next_prompt_estimate) // self.context.block_size
        return run.deepest if kept_blocks > 0 and self.context.resume_blocks else kept_blocks

    def rank(self, run: Run) -> float:
        return int(run.lo < self.cut(run))
