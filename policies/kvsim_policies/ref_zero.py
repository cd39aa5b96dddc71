from kvsim_policies.contract import Policy
from kvsim_policies.run import Run


class RefZero(Policy):
    """Frees a block when its last user ends, so only overlapping requests share: Megatron-LM's default.

    Source: Megatron-LM's default.
    """

    def keep(self, run: Run) -> bool:
        return False
