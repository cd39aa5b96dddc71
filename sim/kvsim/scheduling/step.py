"""One step of an engine, as a value. Compiled."""

from mypy_extensions import i64, mypyc_attr

from kvsim.costs.step import Batch
from kvsim.scheduling.job import Job


@mypyc_attr(acyclic=True, free_list_len=1)
class Chunk:
    """The part of a prefill that one step computes. The last chunk samples a token."""

    def __init__(self, job: Job, start_token: i64, end_token: i64, is_last: bool) -> None:
        self.job = job
        self.start_token = start_token
        self.end_token = end_token
        self.is_last = is_last


@mypyc_attr(acyclic=True, free_list_len=1)
class Step:
    """What a scheduler has planned for one forward pass. It gets the step back when the pass has ended."""

    def __init__(self, number: i64, batch: Batch) -> None:
        self.number = number  # among all that were planned, empty ones too; those of a decode jump are not counted
        self.batch = batch  # the work, from which the duration follows
        self.sampling: list[Job] = []  # those that get a token out of it, in the order of their grants
        self.chunks: list[Chunk] = []
        self.drafts: dict[Job, int] | None = None  # how many it verifies, for those that have any
        self.not_before_ns = 0
        self.takes_time = False  # even if it has no tokens
        # The replica sets these.
        self.start_ns = 0
        self.end_ns = 0

    def chunk_of(self, job: Job) -> Chunk | None:
        for chunk in self.chunks:
            if chunk.job is job:
                return chunk
        return None

    def drafts_of(self, job: Job) -> i64:
        return 0 if self.drafts is None else self.drafts.get(job, 0)

    def grant(self, job: Job, tokens: i64) -> None:
        """Has a job compute its next tokens. Those beyond what it is expected to have are drafts."""
        start, end = job.computed_tokens, job.computed_tokens + tokens
        drafts = end - job.expected_tokens()
        self._add_work(job, start, tokens, drafts, 1)
        job.computed_tokens, job.last_step = end, self.number
        if job.is_prefilling:
            self.chunks.append(Chunk(job, start, end, drafts >= 0))
        if drafts < 0:
            job.awaited_chunks += 1
            return
        job.is_prefilling = False
        job.awaited_samples += 1
        self.sampling.append(job)
        if drafts:
            job.awaited_drafts += drafts
            if self.drafts is None:
                self.drafts = {}
            self.drafts[job] = drafts

    def withdraw(self, job: Job) -> None:
        """Takes back a job's grant."""
        chunk, drafts = self.chunk_of(job), self.drafts_of(job)
        tokens = 1 + drafts if chunk is None else chunk.end_token - chunk.start_token
        samples = chunk is None or chunk.is_last
        job.computed_tokens -= tokens
        self._add_work(job, job.computed_tokens, tokens, drafts if samples else -1, -1)
        if chunk is not None:
            self.chunks.remove(chunk)
        if samples:
            self.sampling.remove(job)
            job.awaited_samples -= 1
            job.awaited_drafts -= drafts
        else:
            job.awaited_chunks -= 1

    def _add_work(self, job: Job, start: i64, tokens: i64, drafts: i64, sequences: i64) -> None:
        if drafts > 0:
            self.batch.add_decode(start - job.dropped_tokens, tokens, tokens, sequences)
        else:
            self.batch.add(start - job.dropped_tokens, tokens, drafts == 0, sequences)
