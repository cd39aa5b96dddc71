from kvsim_policies.contract import Policy
from kvsim_policies.run import Run


class Fifo(Policy):
    """Earliest stored first. A block waits until the blocks that continue it are gone.

    Source: textbook, as in SGLang's `FIFOStrategy`.
    """

    def rank(self, run: Run) -> float:
        return run.born
