import numpy as np

from kvsim_policies.contract import Evictor, Policy, evict_tail, first_candidate
from kvsim_policies.learned.first.examples import Examples
from kvsim_policies.learned.first.hazard import Hazard
from kvsim_policies.learned.first.history import FEATURES, History
from kvsim_policies.learned.first.ranking import Ranking
from kvsim_policies.run import Release

_LRU_RELEASES = 200  # until it has seen this many, it is LRU
_RELEASES_A_LESSON = 24
_EXAMPLES_A_LESSON = 256
# It may lose this much to LRU, as shares of the blocks seen and of its capacity. While it has lost more, it is LRU.
_LOSS_A_BLOCK_SEEN, _LOSS_A_BLOCK_OF_CAPACITY = 0.001, 0.1


class Learned(Policy):
    """Ours: learns, as it runs, the chance of reuse by age, and evicts the fewest expected hits per block-time.

    It sees only the past: how often and how regularly a prefix came back, and the lengths of its prompts and answers.
    `history` is how many stretches of blocks it remembers, evicted ones included; a request adds about three.

    Source: ours.
    """

    batches = True  # its clock counts releases

    def __init__(self, history: int = 65_536) -> None:
        if not 64 <= history <= 1 << 24:
            raise ValueError("history must be from 64 to 16,777,216")
        self.history = history

    def start(self) -> None:
        self._rng = np.random.default_rng(self.context.seed)
        self._history = History(self.context.block_size, self.history)
        self._examples = Examples(self._history, self.history)
        self._hazard = Hazard(FEATURES, self._rng)
        self._ranking = ranking = Ranking(self._history)
        self._behind = False
        self._next_scoring = self._next_full_scoring = _LRU_RELEASES
        # These run for every run, so they go straight to compiled code.
        vars(self).update(cut=ranking.cut, rank=ranking.rank, on_hit=ranking.on_hit, on_split=ranking.on_split)

    def on_release(self, release: Release) -> None:
        history = self._history
        history.record(release)
        if history.now % _RELEASES_A_LESSON == 0 and history.rows:
            self._examples.catch_up()
            self._hazard.learn(*self._examples.draw(_EXAMPLES_A_LESSON, self._rng))

    def reclaim(self, pool: Evictor, blocks: int) -> None:
        if self._history.now >= self._next_scoring:
            self._score(pool)
        while blocks:
            blocks -= evict_tail(pool, first_candidate(pool, 0), blocks)

    def _score(self, pool: Evictor) -> None:
        now = self._history.now
        budget = (
            _LOSS_A_BLOCK_SEEN * self._history.seen_blocks + _LOSS_A_BLOCK_OF_CAPACITY * self.context.capacity_blocks
        )
        behind = self._history.lru.hit_blocks - self._ranking.hit_blocks > budget
        everything = now >= self._next_full_scoring or behind != self._behind
        self._behind = behind
        self._examples.catch_up()
        if rows := self._ranking.rows_to_score(everything):
            worths = self._hazard.worth(*self._examples.at_present(np.array(rows)), self._examples.span)
            self._ranking.rerank(pool, [0.0] * len(worths) if behind else worths.tolist())  # ties go by LRU
        # A larger cache costs more to score, and its scores stay good for longer.
        if everything:
            self._next_full_scoring = now + 8 + len(rows) // 8
            self._scoring_interval = 3 + len(rows) // 100
        self._next_scoring = now + self._scoring_interval
