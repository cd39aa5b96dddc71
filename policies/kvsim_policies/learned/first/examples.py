"""The latest rows of the history, as arrays to train on and to score."""

import numpy as np
from numpy.typing import NDArray

from kvsim_policies.learned.first.hazard import Floats
from kvsim_policies.learned.first.history import COLUMNS, FEATURES, History


class Examples:
    """Holds between `most_rows` and twice as many: when it is full, the older rows are dropped at once."""

    def __init__(self, history: History, most_rows: int) -> None:
        self._history = history
        self._most_rows = most_rows
        self._first = self._count = 0
        self._features = np.zeros((2 * most_rows, FEATURES), np.float32)
        self._times = np.zeros((4, 2 * most_rows))
        self._start, self._end, self._reused, self._odds_so_far = self._times

    @property
    def span(self) -> int:
        """The age of the oldest row."""
        return self._history.now - int(self._start[0])

    def catch_up(self) -> None:
        history = self._history
        new = np.array(history.new_rows).reshape(-1, COLUMNS)[-self._most_rows :]
        endings = np.array(history.endings).reshape(-1, 3)
        history.new_rows.clear()
        history.endings.clear()
        if history.rows - self._first > 2 * self._most_rows:
            kept = slice(self._count - (self._most_rows - len(new)), self._count)
            self._first, self._count = history.rows - self._most_rows, self._most_rows - len(new)
            self._features[: self._count], self._times[:, : self._count] = self._features[kept], self._times[:, kept]
        before = self._odds_so_far[self._count - 1] if self._count else 0
        added = slice(self._count, self._count + len(new))
        self._features[added] = new[:, 2:]
        self._start[added], self._end[added], self._reused[added] = new[:, 0], np.inf, 0
        self._odds_so_far[added] = before + np.sqrt(new[:, 1]).cumsum()
        self._count += len(new)
        endings = endings[endings[:, 0] >= self._first]
        rows = endings[:, 0].astype(np.intp) - self._first
        self._end[rows], self._reused[rows] = endings[:, 1], endings[:, 2]

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats, Floats]:
        """Features, ages and reused shares of rows drawn at random, the larger more often."""
        so_far = self._odds_so_far[: self._count]
        rows = np.searchsorted(so_far, so_far[0] + (so_far[-1] - so_far[0]) * np.sort(rng.random(count)))
        ages = np.minimum(self._end[rows], self._history.now) - self._start[rows]
        return self._features[rows], ages.astype(np.float32), self._reused[rows].astype(np.float32)

    def at_present(self, rows: NDArray[np.intp]) -> tuple[Floats, Floats]:
        """Features and ages. A row that has been dropped is older than any."""
        kept = np.maximum(rows - self._first, 0)
        ages = np.where(rows < self._first, np.inf, self._history.now - self._start[kept])
        return self._features[kept], ages.astype(np.float32)
