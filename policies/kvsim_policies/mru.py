from kvsim_policies.contract import Policy
from kvsim_policies.run import Run


class Mru(Policy):
    """Most recently used first. It suits loops longer than the cache, and little else.

    Source: textbook, as in SGLang's `MRUStrategy`.
    """

    def rank(self, run: Run) -> float:
        return -run.tick
