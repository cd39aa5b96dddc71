"""How far the policy may depart from LRU, by how it has fared against it."""

from kvsim_policies.learned.shadow import Shadow

# It may lose this much to LRU, as shares of the blocks seen and of its capacity. Some loss must be borne: a block that
# is evicted early is missed before the block that is kept in its place is hit.
_LOSS_A_BLOCK_SEEN, _LOSS_A_BLOCK_OF_CAPACITY = 0.001, 0.07
_CAUTION = 0.7  # when it is level with LRU


def caution(shadow: Shadow, capacity_blocks: int) -> float | None:
    """How much recency counts beside the model's score: nothing once it is well ahead. None means that it is LRU."""
    budget_blocks = _LOSS_A_BLOCK_SEEN * shadow.seen_blocks + _LOSS_A_BLOCK_OF_CAPACITY * capacity_blocks
    lead = shadow.lead_blocks / budget_blocks
    if lead <= -1:
        return None
    return _CAUTION * (1 - lead) if lead < 0 else _CAUTION / (1 + lead) ** 2
