from kvsim_policies.contract import OfflinePolicy
from kvsim_policies.run import Run


class Belady(OfflinePolicy):
    """Offline: the block that is needed furthest in the future goes first.

    It bounds what a policy can do in sequential mode. In serving mode, where evictions also change who runs when, it
    is a reference and no strict bound.
    """

    def cut(self, run: Run) -> int:
        return self.future.last_change(run)

    def rank(self, run: Run) -> float:
        return -self.future.next_use(run)
