"""For policies under which a run's standing changes at a set time while it is idle."""

import heapq
import itertools
from collections.abc import Iterator

from kvsim_policies.contract import Policy
from kvsim_policies.run import Run

_SPARE_ENTRIES = 256


class DeadlinePolicy(Policy):
    """Knows which idle runs have passed their deadline. A run's `data` is that time in seconds, or None."""

    def start(self) -> None:
        self._deadlines: list[tuple[float, int, Run]] = []  # a heap, in which entries may be outdated
        self._most_entries = _SPARE_ENTRIES
        self._count = itertools.count()

    def on_split(self, head: Run, tail: Run) -> None:
        if not head.refs:
            self.set_deadline(head, head.data)

    def set_deadline(self, run: Run, deadline_s: float | None) -> None:
        run.data = deadline_s
        if deadline_s is None:
            return
        heapq.heappush(self._deadlines, (deadline_s, next(self._count), run))
        if len(self._deadlines) > self._most_entries:
            self._deadlines = sorted({entry[2]: entry for entry in self._deadlines if _holds(entry)}.values())
            self._most_entries = 2 * len(self._deadlines) + _SPARE_ENTRIES

    def overdue(self, now_s: float) -> Iterator[tuple[Run, float]]:
        """Yields each idle run whose deadline has passed, with that deadline, once."""
        while self._deadlines and self._deadlines[0][0] <= now_s:
            deadline_s, _, run = entry = heapq.heappop(self._deadlines)
            if _holds(entry):
                run.data = None
                yield run, deadline_s


def _holds(entry: tuple[float, int, Run]) -> bool:
    deadline_s, _, run = entry
    return bool(run.data == deadline_s and not run.refs and run.blocks)
