"""What the policies that follow clients' hints share."""

import heapq
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kvsim_policies.contract import Policy
from kvsim_policies.request import RequestInfo
from kvsim_policies.run import Release, Run
from kvsim_policies.support.recent import Recent

_SPARE_DEADLINES = 256


@dataclass(slots=True)
class _Announcement:
    hints: dict[str, Any]
    has_ended: bool
    end_s: float | None = None


class HintedPolicy(Policy):
    """Knows the hints of the request that released a run, and which idle runs have passed a deadline.

    A run's `data` is its deadline in seconds, or None.
    """

    def start(self) -> None:
        self._announcements: Recent[int, _Announcement] = Recent()
        self._deadlines: list[tuple[float, int, Run]] = []  # a heap, in which entries may be outdated
        self._most_deadlines = _SPARE_DEADLINES
        self._count = itertools.count()

    def on_admit(self, request: RequestInfo) -> None:
        """Windows, states and a tier's chunks go idle before their request ends."""
        self._announcements.put(request.index, _Announcement(request.attributes, has_ended=False))

    def on_release(self, release: Release) -> None:
        self._announcements.put(release.request, _Announcement(release.info.attributes, has_ended=True))

    def on_split(self, head: Run, tail: Run) -> None:
        if not head.refs:
            self.set_deadline(head, head.data)

    def hints_of(self, run: Run) -> tuple[dict[str, Any], float]:
        """The hints for a run that goes idle, and the time that they count from, which a prefetch does not move."""
        announcement = self._announcements.get(run.request)
        if announcement is None or not announcement.has_ended:
            return announcement.hints if announcement else {}, run.time_s
        if announcement.end_s is None:
            announcement.end_s = run.time_s
        return announcement.hints, announcement.end_s

    def set_deadline(self, run: Run, deadline_s: float | None) -> None:
        run.data = deadline_s
        if deadline_s is None:
            return
        heapq.heappush(self._deadlines, (deadline_s, next(self._count), run))
        if len(self._deadlines) > self._most_deadlines:
            self._deadlines = sorted({entry[2]: entry for entry in self._deadlines if _holds(entry)}.values())
            self._most_deadlines = 2 * len(self._deadlines) + _SPARE_DEADLINES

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
