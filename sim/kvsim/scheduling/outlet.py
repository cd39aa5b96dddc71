"""What becomes of a request once a scheduler has given it its last token. Compiled."""

from kvsim.scheduling.job import Job


class Outlet:
    """As it stands the request ends there, and lets go of its blocks."""

    def takes(self, job: Job) -> bool:
        """Whether a finished request goes on elsewhere. If so it keeps its blocks, until the scheduler's `let_go`."""
        return False

    def defers_preemption(self, victim: Job) -> bool:
        """Whether a request that lacks blocks must sit the step out, and not preempt this one."""
        return False
