from kvsim_policies.contract import Policy
from kvsim_policies.run import Run


class Slru(Policy):
    """SGLang's segmented LRU: blocks with enough uses go only when no others are left.

    Storing counts as the first use. Unlike the textbook's, the protected segment has no size limit.
    """

    def __init__(self, protected_threshold: int = 2) -> None:
        self.protected_threshold = protected_threshold

    def rank(self, run: Run) -> float:
        return int(run.hits + 1 >= self.protected_threshold)
