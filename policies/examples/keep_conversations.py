"""A policy as a user would write it: `kvsim compare --policy lru,keep_conversations.py:KeepConversations`."""

import kvsim


class KeepConversations(kvsim.Policy):
    """LRU, except that the newest turn of a conversation that has come back before gets extra time."""

    def __init__(self, bonus_s: float = 30.0) -> None:
        self.bonus_s = bonus_s

    def rank(self, run: kvsim.Run) -> float:
        # Each turn adds a lane, so the lanes above a run count the turns before it, and one system prompt.
        lanes_above = 0
        lane = run.lane.parent
        while lane is not None and lanes_above < 2:
            lanes_above, lane = lanes_above + 1, lane.parent
        returned = run.hits > 0 or lanes_above == 2
        return run.time_s + self.bonus_s * returned
