from kvsim_policies.contract import Policy
from kvsim_policies.run import Run


class Filo(Policy):
    """Latest stored first, so the cache keeps what filled it.

    Source: SGLang's `FILOStrategy`.
    """

    def rank(self, run: Run) -> float:
        return -run.born
