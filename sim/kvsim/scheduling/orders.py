"""The contract of a queue order, and the built-in ones."""

from kvsim.scheduling.queue import QueuedRequest

QUEUE_ORDERS = {
    "fcfs": f"{__name__}:Fcfs",
    "priority": f"{__name__}:Priority",
    "lpm": f"{__name__}:Lpm",
}


class QueueOrder:
    """Decides which waiting request is admitted next. Each replica gets its own copy.

    Constructor arguments become options: `--scheduling-policy my.py:Mine:weight=2`.
    """

    window: int = 0
    """Before each step's admissions, this many requests from the front of the queue are ranked again."""

    def rank(self, request: QueuedRequest) -> float:
        """Called when a request joins the queue. The lowest rank is admitted first, and the highest preempted first.

        Ties go by arrival.
        """
        return 0.0


class Fcfs(QueueOrder):
    """First come, first served. The request that was admitted last is preempted first."""


class Priority(QueueOrder):
    """By the trace's `priority`, lowest first, as in vLLM. A request without one has 0."""

    def rank(self, request: QueuedRequest) -> float:
        return float(request.priority)


class Lpm(QueueOrder):
    """SGLang's longest prefix match first. Its walks refresh the tree, so that engine's scheduler does the sorting."""
