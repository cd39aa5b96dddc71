"""The latest rows of the history, as arrays to train on and to score."""

import numpy as np
from numpy.typing import NDArray

from kvsim_policies.learned.features import LABEL_SLOTS
from kvsim_policies.learned.hazard import Floats, Rows
from kvsim_policies.learned.history import COLUMNS, NUMBERS, History

FEATURES = NUMBERS + sum(LABEL_SLOTS)
# Each label becomes one column for each of its values.
_LABEL_COLUMNS = np.repeat(2 + NUMBERS + np.arange(len(LABEL_SLOTS)), LABEL_SLOTS)
_LABEL_VALUES = np.concatenate([1 + np.arange(slots) for slots in LABEL_SLOTS])


class Examples:
    """Holds between `most_rows` and twice as many: when it is full, the older rows are dropped at once."""

    def __init__(self, history: History, most_rows: int) -> None:
        self._history = history
        self._most_rows = most_rows
        self._first = self._count = 0
        self._features = np.zeros((2 * most_rows, FEATURES), np.float32)
        self._times = np.zeros((5, 2 * most_rows))
        self._start_s, self._end_s, self._pause_s, self._reused, self._odds_so_far = self._times

    @property
    def span_s(self) -> float:
        """The age of the oldest row."""
        return self._history.now_s - float(self._start_s[0])

    def catch_up(self) -> None:
        history = self._history
        history.date_release()
        if not history.new_rows:
            return
        new = np.array(history.new_rows).reshape(-1, COLUMNS)[-self._most_rows :]
        endings = np.array(history.endings).reshape(-1, 3)
        if history.rows - self._first > 2 * self._most_rows:
            kept = slice(self._count - (self._most_rows - len(new)), self._count)
            self._first, self._count = history.rows - self._most_rows, self._most_rows - len(new)
            self._features[: self._count], self._times[:, : self._count] = self._features[kept], self._times[:, kept]
        before = self._odds_so_far[self._count - 1] if self._count else 0
        added = slice(self._count, self._count + len(new))
        self._features[added, :NUMBERS] = new[:, 2 : 2 + NUMBERS]
        self._features[added, NUMBERS:] = new[:, _LABEL_COLUMNS] == _LABEL_VALUES
        self._start_s[added], self._pause_s[added] = history.new_starts_s[-len(new) :], new[:, 1]
        self._end_s[added], self._reused[added] = np.inf, 0
        self._odds_so_far[added] = before + (new[:, 0] ** 0.75).cumsum()
        self._count += len(new)
        endings = endings[endings[:, 0] >= self._first]
        rows = endings[:, 0].astype(np.intp) - self._first
        self._end_s[rows], self._reused[rows] = endings[:, 1], endings[:, 2]
        for drained in (history.new_rows, history.new_starts_s, history.endings):
            drained.clear()

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Rows, Floats]:
        """Rows drawn at random, the larger more often, as old as they became; and the share of each that was reused."""
        so_far = self._odds_so_far[: self._count]
        rows = np.searchsorted(so_far, so_far[0] + (so_far[-1] - so_far[0]) * np.sort(rng.random(count)))
        ages_s = np.maximum(np.minimum(self._end_s[rows], self._history.now_s) - self._start_s[rows], 0.01)
        return self._rows(rows, ages_s), self._reused[rows].astype(np.float32)

    def at_present(self, rows: NDArray[np.intp]) -> Rows:
        """A row that has been dropped is older than any."""
        kept = np.maximum(rows - self._first, 0)
        return self._rows(kept, np.where(rows < self._first, np.inf, self._history.now_s - self._start_s[kept]))

    def _rows(self, rows: NDArray[np.intp], ages_s: NDArray[np.float64]) -> Rows:
        return Rows(self._features[rows], ages_s.astype(np.float32), self._pause_s[rows])
