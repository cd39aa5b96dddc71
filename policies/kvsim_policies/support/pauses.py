"""How long conversations pause between turns, and how long the cache can afford to wait for them."""

import bisect

_EDGES_S = [0.25 * 2 ** (step / 2) for step in range(36)]  # up to 13 hours
_MEMORY_PAUSES = 2048
_MEMORY_TURNOVERS = 4


class PauseLengths:
    """A histogram of the pauses of one kind, in which older ones fade. A pause that never ends is in no bucket."""

    def __init__(self) -> None:
        self.ttl_s = 0.0
        self._begun = 0.0
        self._ended = [0.0] * len(_EDGES_S)

    def begin(self) -> None:
        self._begun += 1
        if self._begun > _MEMORY_PAUSES:
            self._begun /= 2
            self._ended = [count / 2 for count in self._ended]

    def cancel(self) -> None:
        self._begun -= 1

    def end(self, pause_s: float) -> None:
        if (bucket := bisect.bisect_left(_EDGES_S, pause_s)) < len(_EDGES_S):
            self._ended[bucket] += 1

    def choose_ttl_s(self, hit_worth_s: float) -> float:
        """Sets and returns the time to live that gains most, if a hit is worth holding its blocks this long."""
        self.ttl_s = best_gain_s = gain_s = start_s = 0.0
        waiting = self._begun
        for edge_s, ended in zip(_EDGES_S, self._ended, strict=True):
            gain_s += ended * hit_worth_s - max(waiting - ended / 2, 0) * (edge_s - start_s)
            if gain_s > best_gain_s:
                self.ttl_s, best_gain_s = edge_s, gain_s
            waiting, start_s = waiting - ended, edge_s
        return self.ttl_s


class Turnover:
    """How long it has lately taken to store as many blocks as the cache holds."""

    def __init__(self, capacity_blocks: int) -> None:
        self.stored_blocks = 0.0
        self._capacity_blocks = capacity_blocks
        self._span_s = 0.0
        self._now_s: float | None = None

    @property
    def seconds(self) -> float:
        return self._span_s * self._capacity_blocks / max(self.stored_blocks, 1)

    def advance(self, now_s: float) -> None:
        self._span_s += 0 if self._now_s is None else now_s - self._now_s
        self._now_s = now_s
        if self.stored_blocks > _MEMORY_TURNOVERS * self._capacity_blocks:
            self.stored_blocks /= 2
            self._span_s /= 2
