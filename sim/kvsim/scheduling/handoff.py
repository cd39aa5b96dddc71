"""The two ends of a request's move from a prefill replica to a decode replica. Compiled."""

from collections.abc import Callable

from mypy_extensions import i64

from kvsim.cache.receiving import ReceivingCache
from kvsim.scheduling.job import Job
from kvsim.scheduling.outlet import Outlet
from kvsim.scheduling.parts import SchedulerParts
from kvsim.scheduling.step import Step
from kvsim.scheduling.vllm import Admission, VllmScheduler
from kvsim_traces.blocks import Request


class PrefillOutlet(Outlet):
    """Has the requests of a prefill replica keep their blocks until a decode replica has copied them."""

    def __init__(self, on_prefilled: Callable[[Job], None]) -> None:
        self.bound_elsewhere: set[int] = set()  # the requests that have more to answer than their first token
        self.holding = 0  # how many have finished here, and keep their blocks
        self._on_prefilled = on_prefilled

    def takes(self, job: Job) -> bool:
        if job.request.index not in self.bound_elsewhere:
            return False
        self.bound_elsewhere.remove(job.request.index)
        self.holding += 1
        self._on_prefilled(job)
        return True

    def defers_preemption(self, victim: Job) -> bool:
        """Blocks come free when a copy ends. And a victim whose prefill is about to end would have none to send."""
        return self.holding > 0 or victim.awaited_samples > 0


class DecodeScheduler(VllmScheduler):
    """A request that was prefilled elsewhere waits its turn, takes its blocks, and is *parked* until they have come.

    Any other request is served as usual, and so is one that was preempted here.
    """

    on_reserved: Callable[[Job, int], None]  # hears of a request that is parked, and how many blocks it must be sent

    def __init__(self, cache: ReceivingCache, parts: SchedulerParts) -> None:
        super().__init__(cache, parts)
        self.promised = 0  # the requests that will come here, and are still at a prefill replica
        self._receiving = cache
        self._parked = 0
        self._decode_hit_tokens = parts.log.records.column("decode_hit_tokens")

    def waiting_count(self) -> int:
        """A router must count those that it has promised, or it would send a whole burst to one replica."""
        return len(self.waiting.jobs) + self._parked + self.promised

    def can_serve(self, request: Request) -> bool:
        return self._can_ever_fit(Job(request, 0, self.trace))

    def take_over(self, request: Request, prefilled: Job) -> None:
        """The request has had its first token."""
        job = Job(request, prefilled.arrival_ns, self.trace)
        job.tokens, job.computed_tokens, job.front_end_ns = prefilled.tokens, job.prompt_tokens, prefilled.front_end_ns
        job.is_loading = self.has_news = True
        self.cache.arrive(job)
        self.waiting.add(job)

    def unpark(self, job: Job) -> None:
        """Its blocks have come."""
        self._parked -= 1
        self._fruitless_plans = 0
        self._start_running(job, job.prompt_tokens)
        self.cache.cache_blocks(job, 0, job.prompt_tokens)
        job.is_loading = job.is_prefilling = False
        job.drafts = self.decoding.draft_tokens
        self.has_news = True

    def _try_to_admit(self, job: Job, step: Step) -> Admission:
        if len(self.running) + self._parked >= self.limits.sequences:
            return Admission.NOT_NOW
        if not job.is_loading:
            return super()._try_to_admit(job, step)
        cache, lookahead_tokens = self._receiving, self.decoding.lookahead_tokens
        if not self._can_spare(cache.blocks_to_receive(job, job.tokens + lookahead_tokens)):
            return Admission.NO_ROOM
        self._decode_hit_tokens[job.request.index] = cache.found_tokens(job)
        job.was_admitted = True
        self._parked += 1
        self.on_reserved(job, cache.reserve(job, lookahead_tokens))
        return Admission.ADMITTED

    def _admit(self, job: Job, hit_tokens: i64) -> None:
        if not job.was_admitted:
            self._decode_hit_tokens[job.request.index] = hit_tokens
        super()._admit(job, hit_tokens)

    def _is_stuck(self, victim: Job) -> bool:
        return self._parked == 0 and super()._is_stuck(victim)

    def _has_requests(self) -> bool:
        return len(self.running) + len(self.waiting.jobs) > 0
