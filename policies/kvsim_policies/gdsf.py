from kvsim_policies.contract import Policy
from kvsim_policies.run import Run


class Gdsf(Policy):
    """Greedy dual size frequency: the lowest floor + uses x FLOPs a block goes first, and raises the floor to that.

    Unlike the paper's, only ends of prefixes go, and the blocks of a run share their mean cost.

    Source: Cherkasova, "Improving WWW Proxies Performance with Greedy-Dual-Size-Frequency Caching Policy", HP Labs
    report HPL-98-69, 1998.
    """

    batches = True

    def start(self) -> None:
        self.floor = 0.0

    def rank(self, run: Run) -> float:
        flops, size = self.context.model.prefill_flops, self.context.block_size
        return self.floor + (run.hits + 1) * (flops(run.hi * size) - flops(run.lo * size)) / run.blocks

    def on_evict(self, run: Run, lo: int, hi: int) -> None:
        self.floor = max(self.floor, run.key)
