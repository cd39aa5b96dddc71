"""What a replica needs of a scheduler. Compiled."""

from mypy_extensions import i64

from kvsim.cache.interface import PrefixCache
from kvsim.cache.records import NEVER
from kvsim.cache.tiers.copies import Copy
from kvsim.costs.step import Batch
from kvsim.scheduling.job import Job
from kvsim.scheduling.log import RequestLog
from kvsim.scheduling.step import Step
from kvsim_traces.blocks import Request


class Scheduler:
    """Plans an engine's steps. The replica sets the clock, times each step, and hands it back when it has ended."""

    def __init__(self, cache: PrefixCache, depth: int, log: RequestLog) -> None:
        self.prefix_cache = cache
        self.depth: i64 = depth  # how many steps may be planned and not yet completed
        self.running: list[Job] = []
        self.log = log
        self.outbox: list[Copy] = []  # the copies that it has started, and that have yet to be carried
        self.is_independent = True  # it shares no cache with other replicas, so it may run ahead of them

    def submit(self, request: Request) -> None:
        """A request arrives."""
        raise NotImplementedError

    def waiting_count(self) -> int:
        raise NotImplementedError

    def has_work(self) -> bool:
        """Whether to plan a step. If not, the replica sleeps until a request arrives or a copy lands."""
        raise NotImplementedError

    def idle_until_ns(self) -> int:
        """When it will have work again even if nothing arrives, or NEVER."""
        return NEVER

    def schedule(self) -> Step:
        """Plans a step. One without tokens takes no time, unless it says so."""
        raise NotImplementedError

    def launch(self, step: Step) -> None:
        """The step that was planned last now has its times."""
        for chunk in step.chunks:
            if chunk.is_last and chunk.job.tokens == chunk.job.prompt_tokens:
                self.log.first_token(chunk.job, step.end_ns, len(self.running))

    def complete(self, step: Step) -> None:
        """The oldest step has ended."""
        raise NotImplementedError

    # Copies.

    def waits_for(self, copy: Copy) -> bool:
        """Whether the landing of a copy from the outbox changes what can be scheduled."""
        raise NotImplementedError

    def land(self, copy: Copy) -> None:
        raise NotImplementedError

    # The decode jump. A scheduler that leaves these as they are takes every step singly.

    def quiet_steps(self, most: int) -> int:
        """How many times the oldest step can complete and another be planned, with every running request decoding."""
        return 0

    def newcomer_may_run(self) -> bool:
        """Whether an arrival now would end the quiet steps."""
        return True

    def decode_batch(self) -> Batch:
        """The work of the first quiet step."""
        raise NotImplementedError

    def decode_stride(self, steps: i64) -> i64:
        """For how many of the next quiet steps one call of `decode` leaves the cache just as a call for each would."""
        return steps

    def decode(self, steps: i64) -> None:
        """Carries out quiet steps."""
        raise NotImplementedError
