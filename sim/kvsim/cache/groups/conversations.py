"""How vLLM tells that a conversation has outgrown a recurrent state. Compiled."""

from typing import Final

from kvsim.cache.pool.pool import BlockPool
from kvsim_traces.blocks import Lane

BlockName = tuple[Lane, int]

_NO_LANE: Final = Lane(-1, None, 0)
NO_STATE: Final[BlockName] = _NO_LANE, 0
_FIRST_TURN: Final[BlockName] = _NO_LANE, 1
_EXTENDED: Final[BlockName] = _NO_LANE, 2


class Conversations:
    """Follows chains of turns, in which each resumed from the state of the one before.

    A state two turns old is demoted, so that it is evicted first. States that several chains share are spared.
    """

    def __init__(self, pool: BlockPool) -> None:
        self._pool = pool
        self._earlier: dict[BlockName, BlockName] = {}  # for a turn's state, that of the turn before

    def finish_turn(self, hit: BlockName, tip: BlockName, junction: BlockName) -> None:
        """A request that resumed from `hit` has ended, and the deepest state that it cached is `tip`."""
        earlier = self._earlier
        earlier.pop(junction, NO_STATE)
        if tip[0] is _NO_LANE or tip in (hit, junction):
            return
        before_hit = earlier.get(hit, NO_STATE)
        if before_hit in (NO_STATE, _EXTENDED):  # a new conversation, or a fork of one
            earlier.pop(hit, NO_STATE)
            earlier[tip] = _FIRST_TURN
        else:
            earlier[hit], earlier[tip] = _EXTENDED, hit
            if earlier.pop(before_hit, _FIRST_TURN) != _FIRST_TURN:
                self._pool.demote(before_hit[0], before_hit[1])
        if len(earlier) > self._pool.capacity_blocks + 1:
            index = self._pool.index
            self._earlier = {name: before for name, before in earlier.items() if index.find(name[0], name[1])}
