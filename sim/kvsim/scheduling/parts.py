"""What a scheduler of vLLM's kind is put together from, besides its cache. Compiled."""

from dataclasses import dataclass

from mypy_extensions import i64

from kvsim.costs.step import StepCost
from kvsim.scheduling.decoding import Decoding
from kvsim.scheduling.log import RequestLog
from kvsim.scheduling.queue import WaitingQueue
from kvsim_traces.blocks import BlockedTrace


class SchedulerLimits:
    """What bounds a step, and what a request needs to be admitted."""

    def __init__(
        self,
        *,
        batched_tokens: i64,
        sequences: i64,
        watermark_blocks: int,
        long_prefill_tokens: i64,
        reserves_prompt: bool,
        depth: i64,
        foresees_ends: bool,
    ) -> None:
        self.batched_tokens = batched_tokens
        self.sequences = sequences
        self.watermark_blocks = watermark_blocks
        self.long_prefill_tokens = long_prefill_tokens
        self.reserves_prompt = reserves_prompt  # a request is admitted only if all of it would fit now
        self.depth = depth  # steps in flight: 1, or more under async scheduling
        self.foresees_ends = foresees_ends  # answers end at max_tokens, and not by a stop token


@dataclass
class SchedulerParts:
    trace: BlockedTrace
    limits: SchedulerLimits
    waiting: WaitingQueue
    decoding: Decoding
    cost: StepCost
    log: RequestLog
