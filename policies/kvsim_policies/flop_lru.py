import functools
import math

from kvsim_policies.contract import Policy
from kvsim_policies.run import Run


class FlopLru(Policy):
    """LRU, where a prefix stays longer the more FLOPs it saves for each byte, its windows and states included.

    A state is useless without the full-attention blocks before it, and they without a state, so all are ranked by the
    whole prefix and leave at about the same time. Time is counted in turnovers, each of which stores as many blocks as
    the cache holds. Twice the FLOPs for each byte buy `alpha` x ln 2 turnovers.

    Source: ours, after the utility of Pan et al., "Marconi: Prefix Caching for the Era of Hybrid LLMs", MLSys 2025.
    """

    def __init__(self, alpha: float = 0.5) -> None:
        if not 0 <= alpha < math.inf:
            raise ValueError("alpha must be 0 or more")
        self.alpha = alpha

    def start(self) -> None:
        self._stored_blocks = 0
        self._bonus = functools.cache(self._bonus_turnovers)

    def on_store(self, run: Run) -> None:
        self._stored_blocks += run.blocks

    def rank(self, run: Run) -> float:
        return self._stored_blocks / self.context.capacity_blocks + self._bonus(run.deepest)

    def _bonus_turnovers(self, prefix_blocks: int) -> float:
        context = self.context
        flops = context.model.prefill_flops(prefix_blocks * context.block_size)
        return self.alpha * math.log(flops / (prefix_blocks * context.full_groups + context.resume_blocks))
