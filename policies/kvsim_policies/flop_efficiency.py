import math

from kvsim_policies.contract import Evictor, Policy, evict_tail
from kvsim_policies.run import Run
from kvsim_policies.support.heads import LowestHeads
from kvsim_policies.support.utility import Utility


class FlopEfficiency(Policy):
    """Megatron-LM's FLOP_EFFICIENCY: the lowest recency + alpha x FLOPs per byte goes first, both min-max scaled.

    As published (pull request 3923) any idle block may go. Deep blocks are worth more, so chains lose their heads and
    the rest is stranded; `leaves=true` keeps the scores but takes only ends. Answers are not kept, as in Megatron-LM.
    Unlike the original, a request's own hits are pinned before it evicts, and at alpha 0 a chain goes deepest first.

    Source: Megatron-LM, pull request 3923.
    """

    leaves_only = False  # scores are scaled over all idle blocks, even where only leaves may go

    def __init__(self, alpha: float = 1.0, leaves: bool = False) -> None:
        if not 0 <= alpha < math.inf:
            raise ValueError("alpha must be 0 or more")
        self.alpha = alpha
        self.leaves = leaves

    def start(self) -> None:
        self.utility = Utility(float(self.alpha), self.efficiency)
        self._heads = LowestHeads(self.utility)

    def efficiency(self, position: int) -> float:
        """FLOPs per byte of the whole prefix that ends with this block, by Megatron-LM's own count."""
        model = self.context.model
        tokens, width, state = (position + 1) * self.context.block_size, model.hidden_size, model.mamba_state_size
        mlp_layers = model.mlp_layers if model.mamba_layers else 0
        flops = (
            model.attention_layers * (8 * tokens * width**2 + 4 * tokens**2 * width)
            + model.mamba_layers * (12 * tokens * width**2 + 16 * tokens * width * state + 10 * tokens)
            + mlp_layers * 16 * tokens * width**2
        )
        return flops / (model.attention_layers * 4 * tokens * width + model.mamba_layers * 2 * width * state)

    def keep(self, run: Run) -> bool:
        return run.lane.id >= 0

    def reclaim(self, pool: Evictor, blocks: int) -> None:
        if self.leaves or self.alpha == 0:
            self.utility.scale(pool.candidates)
            while blocks:
                blocks -= evict_tail(pool, self.utility.lowest_tail(pool.candidates, self.leaves), blocks)
        else:
            self._heads.evict(pool, blocks)
