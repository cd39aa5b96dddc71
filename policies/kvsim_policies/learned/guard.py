"""How far the policy may depart from LRU, by how it has fared against it."""

from kvsim_policies.learned.shadow import Shadow

# It may lose the largest of three amounts to LRU. Some loss must be borne: a block that is evicted early is missed
# before the block that is kept in its place is hit. And one unlucky miss says nothing, however long the prompt.
_LOSS_IN_MEAN_PROMPTS = 4
_LOSS_A_BLOCK_SEEN, _LOSS_A_BLOCK_OF_CAPACITY = 0.001, 0.17
_RETRY_SHARE = 0.6  # of that budget. With less room a new try would end before it could pay
_CAUTION = 0.7


class Guard:
    """Has the policy fall back to LRU when it has lost its budget, and try again once the budget has grown."""

    def __init__(self, shadow: Shadow, capacity_blocks: int) -> None:
        self.falls_back = False
        self.caution = _CAUTION  # how much recency counts beside the model's score; it fades as the lead grows
        self._shadow = shadow
        self._least_budget_blocks = _LOSS_A_BLOCK_OF_CAPACITY * capacity_blocks

    def update(self) -> None:
        shadow = self._shadow
        share_of_seen = max(_LOSS_A_BLOCK_SEEN, _LOSS_IN_MEAN_PROMPTS / max(shadow.seen_requests, 1))
        budget_blocks = max(share_of_seen * shadow.seen_blocks, self._least_budget_blocks)
        lead = shadow.lead_blocks / budget_blocks
        self.falls_back = -lead >= (_RETRY_SHARE if self.falls_back else 1)
        self.caution = _CAUTION / (1 + 3 * max(lead, 0)) ** 2
