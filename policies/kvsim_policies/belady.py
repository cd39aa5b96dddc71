from kvsim_policies.contract import OfflinePolicy


class Belady(OfflinePolicy):
    """Offline: the block that is needed furthest in the future goes first.

    It bounds what a policy can do in sequential mode. In serving mode, where evictions also change who runs when, it
    is a reference and no strict bound.
    """

    def start(self) -> None:
        # A run is cut where its next use changes, and ranked by it. Both go straight to compiled code.
        vars(self).update(cut=self.future.last_change, rank=self.future.urgency)
