from kvsim_policies.contract import Policy
from kvsim_policies.run import Run


class Lfu(Policy):
    """Fewest hits first. Counts never decay, and vanish with the block.

    Source: textbook, as in SGLang's `LFUStrategy`.
    """

    def rank(self, run: Run) -> float:
        return run.hits
