from kvsim_policies.contract import Policy
from kvsim_policies.run import Run


class Slru(Policy):
    """SGLang's segmented LRU: blocks with enough uses go only when no others are left.

    Storing counts as the first use. Unlike the paper's, the protected segment has no size limit.

    Source: SGLang's `SLRUStrategy`. Segmented LRU is from Karedla, Love and Wherry, "Caching Strategies to Improve Disk
    System Performance", IEEE Computer, 1994.
    """

    def __init__(self, protected_threshold: int = 2) -> None:
        self.protected_threshold = protected_threshold

    def rank(self, run: Run) -> float:
        return int(run.hits + 1 >= self.protected_threshold)
