"""What happens to each request in serving mode. Compiled."""

from kvsim.cache.records import NEVER, Records
from kvsim.costs.step import HostCost
from kvsim.scheduling.job import Job


class RequestLog:
    """The columns that every scheduler fills. All replicas write to one log.

    First tokens and finishes are timed at the client. The front end's whole delay is added to them, on the way out.
    """

    def __init__(self, records: Records, host: HostCost) -> None:
        self.records = records
        self._host = host
        self.ended = 0  # requests that have finished, or were found unservable
        self.reports_ends = False
        self.just_ended: list[int] = []  # for closed loops, which empty the list
        self.hit_tokens = records.column("hit_tokens")
        self.arrival_ns = records.column("arrival_ns", NEVER)
        self.admit_ns = records.column("admit_ns", NEVER)
        self.first_token_ns = records.column("first_token_ns", NEVER)
        self.finish_ns = records.column("finish_ns", NEVER)
        self.preemptions = records.column("preemptions")
        self.resumed_hit_tokens = records.column("resumed_hit_tokens")  # found again after a preemption
        self.recomputed_tokens = records.column("recomputed_tokens")  # lost to a preemption, and not found again

    def admit(self, job: Job, hit_tokens: int, now_ns: int) -> None:
        """Call this while the job still has the `computed_tokens` that it had when it was preempted."""
        request = job.request.index
        if job.was_admitted:
            self.resumed_hit_tokens[request] += hit_tokens
            self.recomputed_tokens[request] += max(min(job.computed_tokens, job.tokens) - hit_tokens, 0)
        else:
            job.was_admitted = True
            self.admit_ns[request] = now_ns
            self.hit_tokens[request] = hit_tokens

    def first_token(self, job: Job, sampled_ns: int, streams: int) -> None:
        job.front_end_ns = self._host.front_end_ns(job.prompt_tokens, streams)
        self.first_token_ns[job.request.index] = sampled_ns + job.front_end_ns

    def end(self, job: Job, finish_ns: int) -> None:
        """An unservable request finishes NEVER."""
        self.finish_ns[job.request.index] = finish_ns if finish_ns == NEVER else finish_ns + job.front_end_ns
        self.ended += 1
        if self.reports_ends:
            self.just_ended.append(job.request.index)
