"""One step of an engine, as a value. Compiled."""

from mypy_extensions import i64, mypyc_attr

from kvsim.costs.step import Batch
from kvsim.scheduling.job import Job


@mypyc_attr(acyclic=True, free_list_len=1)
class Chunk:
    """The part of a prefill that one step computes."""

    def __init__(self, job: Job, end_token: i64) -> None:
        self.job = job
        self.end_token = end_token


@mypyc_attr(acyclic=True, free_list_len=1)
class Step:
    """What a scheduler has planned for one forward pass. It gets the step back when the pass has ended."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch  # the work, from which the duration follows
        self.sampling: list[Job] = []  # those that get a token out of it, in the order of their grants
        self.chunks: list[Chunk] = []
        self.not_before_ns = 0
        self.end_ns = 0  # the replica sets this
