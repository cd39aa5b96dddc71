"""How vLLM tells that a conversation has outgrown a recurrent state. Compiled."""

from __future__ import annotations

from typing import Final

from mypy_extensions import i64, mypyc_attr

from kvsim.cache.pool.pool import BlockPool
from kvsim_traces.blocks import Lane, index_at

_NO_STATE: Final = 0


def state_name(path: list[Lane], blocks: i64) -> i64:
    """A number for the state after this many blocks of a path, which is quicker to look up than a pair."""
    return (i64(path[index_at(path, blocks - 1)].id) << 32) + blocks if blocks else _NO_STATE


@mypyc_attr(acyclic=True)
class _Turn:
    """The state that a turn left."""

    def __init__(self, lane: Lane, position: i64) -> None:
        self.lane = lane
        self.position = position
        self.resumed_from: i64 = _NO_STATE
        self.is_extended = False  # a later turn has resumed from it


class Conversations:
    """Follows chains of turns, in which each resumed from the state of the one before.

    A state two turns old is demoted, so that it is evicted first. States that several chains share are spared.
    """

    def __init__(self, pool: BlockPool) -> None:
        self._pool = pool
        self._turns: dict[int, _Turn] = {}  # by the names of their states

    def finish_turn(self, path: list[Lane], hit_blocks: i64, tip_blocks: i64, junction_blocks: i64) -> None:
        """A request has ended. Its tip is the deepest state that it cached."""
        if junction_blocks:
            self._turns.pop(state_name(path, junction_blocks), None)
        if tip_blocks in (0, hit_blocks, junction_blocks):
            return
        turn, hit = _Turn(path[index_at(path, tip_blocks - 1)], tip_blocks - 1), state_name(path, hit_blocks)
        before = self._turns.get(hit)
        self._turns[state_name(path, tip_blocks)] = turn
        if before is not None and before.is_extended:  # a fork
            del self._turns[hit]
        elif before is not None:
            before.is_extended, turn.resumed_from = True, hit
            self._supersede(before.resumed_from)
        if len(self._turns) > self._pool.capacity_blocks + 1:
            index = self._pool.index
            self._turns = {name: one for name, one in self._turns.items() if index.find(one.lane, one.position)}

    def _supersede(self, name: i64) -> None:
        old = self._turns.pop(name, None)
        if old is not None and (old.is_extended or old.resumed_from != _NO_STATE):
            self._pool.demote(old.lane, old.position)
