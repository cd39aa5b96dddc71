"""The requests that wait for admission. Compiled."""

from collections import deque

from kvsim.scheduling.job import Job


class WaitingQueue:
    """First come, first served. Other orders override what they do differently."""

    def __init__(self) -> None:
        self.jobs: deque[Job] = deque()  # a scheduler admits from the front

    def add(self, job: Job) -> None:
        self.jobs.append(job)

    def add_preempted(self, job: Job) -> None:
        self.jobs.appendleft(job)

    def victim(self, running: list[Job]) -> Job:
        """The request to preempt when blocks run out. `running` is in order of latest admission."""
        return running[-1]

    def newcomer_may_lead(self) -> bool:
        """Whether a request that arrives now could be the next to be admitted. If so, it ends a decode jump."""
        return not self.jobs
