"""What the policies that follow clients' hints share."""

from dataclasses import dataclass
from typing import Any

from kvsim_policies.request import RequestInfo
from kvsim_policies.run import Release, Run
from kvsim_policies.support.deadlines import DeadlinePolicy
from kvsim_policies.support.recent import Recent


@dataclass(slots=True)
class Announcement:
    """What one request has said of its conversation's future."""

    hints: dict[str, Any]
    conversation: int | None = None
    has_ended: bool = False
    from_s: float = 0.0
    """The time that its durations count from: its end, which a later prefetch does not move."""
    is_settled: bool = False


class HintedPolicy(DeadlinePolicy):
    """Knows the hints of the request that released a run."""

    def start(self) -> None:
        super().start()
        self._announcements: Recent[int, Announcement] = Recent()

    def on_admit(self, request: RequestInfo) -> None:
        """Windows, states and a tier's chunks go idle before their request ends."""
        self._announcements.put(request.index, Announcement(request.attributes, request.conversation))

    def on_release(self, release: Release) -> None:
        info = release.info
        self._announcements.put(release.request, Announcement(info.attributes, info.conversation, has_ended=True))

    def announcement_of(self, run: Run) -> Announcement:
        """For a run that is going idle."""
        announcement = self._announcements.get(run.request) or Announcement({})
        if not announcement.is_settled:  # a release does not say what time it is
            announcement.from_s, announcement.is_settled = run.time_s, announcement.has_ended
        return announcement
