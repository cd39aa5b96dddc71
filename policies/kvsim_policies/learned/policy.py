import numpy as np

from kvsim_policies.contract import Evictor, Policy
from kvsim_policies.learned.examples import FEATURES, Examples
from kvsim_policies.learned.guard import Guard
from kvsim_policies.learned.hazard import Hazard
from kvsim_policies.learned.history import History
from kvsim_policies.learned.ranking import Ranking
from kvsim_policies.learned.shadow import GroupShadow, Shadow
from kvsim_policies.run import Release

_LRU_RELEASES = 50  # until it has seen this many, it is LRU
_MOST_RELEASES_A_LESSON = 32
_EXAMPLES_A_LESSON = 384
_ROWS_A_RELEASE = 12  # that it scores, on average
_MOST_REQUESTS = 4096  # more than run at once
_MOST_UNSCORED_SHARE = 0.15  # of the idle blocks


class Learned(Policy):
    """Ours: learns, as it runs, the chance of reuse by age, and evicts the fewest expected hits per block and second.

    It sees only the past: how often and after what pauses a prefix came back, the lengths of its prompts and answers,
    and each request's stop reason, kind, tenant and hints. While it trails LRU by more than a little, it is LRU.
    `history` is how many stretches of blocks it remembers, evicted ones included; a request adds about three.

    Source: ours.
    """

    batches = True  # its clock moves only when a request is admitted or a run goes idle

    def __init__(self, history: int = 65_536) -> None:
        if not 64 <= history <= 1 << 24:
            raise ValueError("history must be from 64 to 16,777,216")
        self.history = history

    def start(self) -> None:
        context = self.context
        self._rng = np.random.default_rng(context.seed)
        self._history = History(context.block_size, self.history)
        self._examples = Examples(self._history, self.history)
        self._hazard = Hazard(FEATURES, self._rng)
        self._shadow = shadow = GroupShadow() if context.resume_blocks else Shadow()
        self._ranking = ranking = Ranking(self._history, shadow, context.block_size, min(self.history, _MOST_REQUESTS))
        self._guard = Guard(shadow, context.capacity_blocks)
        # These count releases.
        self._next_lesson = 24
        self._next_scoring = self._next_full_scoring = _LRU_RELEASES
        # These run for every run, so they go straight to compiled code.
        vars(self).update(cut=ranking.cut, rank=ranking.rank, on_split=ranking.on_split, on_admit=ranking.on_admit)
        vars(self).update(on_hit=ranking.on_hit, on_store=shadow.store)

    def on_release(self, release: Release) -> None:
        releases = self._history.releases
        if releases >= self._next_lesson and self._history.rows:
            self._next_lesson = releases + min(4 + releases // 200, _MOST_RELEASES_A_LESSON)  # often, while it is new
            self._examples.catch_up()
            self._hazard.learn(*self._examples.draw(_EXAMPLES_A_LESSON, self._rng))
        self._ranking.on_release(release)

    def reclaim(self, pool: Evictor, blocks: int) -> None:
        releases = self._history.releases
        # A run is spared until it is scored, which a small cache cannot afford for long.
        is_crowded = self._ranking.unscored_blocks > _MOST_UNSCORED_SHARE * self._shadow.idle_blocks
        if releases >= (_LRU_RELEASES if is_crowded else self._next_scoring):
            self._score(pool, releases)
        self._ranking.evict(pool, blocks)

    def _score(self, pool: Evictor, releases: int) -> None:
        guard, fell_back = self._guard, self._guard.falls_back
        guard.update()
        everything = releases >= self._next_full_scoring or guard.falls_back != fell_back
        rows = self._ranking.rows_to_score(everything)
        if guard.falls_back:
            self._ranking.rank_as_lru(pool)
        elif rows:
            self._examples.catch_up()
            worths = self._hazard.worth(self._examples.at_present(np.array(rows)), self._examples.span_s)
            self._ranking.rerank(pool, worths.tolist(), guard.caution)
        # A larger cache costs more to score, and its scores stay good for longer.
        if everything:
            self._next_full_scoring = releases + 4 + len(rows) // _ROWS_A_RELEASE
            self._scoring_interval = 3 + len(rows) // 100
        self._next_scoring = releases + self._scoring_interval
