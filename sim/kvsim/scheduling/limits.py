"""The scheduler's settings, in the plain types that compiled code reads fast. Compiled."""

from dataclasses import dataclass

from kvsim.costs.step import StepCost
from kvsim_policies.token_eviction.cap import TokenCap


@dataclass
class SchedulerLimits:
    batched_tokens: int
    sequences: int
    watermark_blocks: int
    long_prefill_tokens: int
    reserve: bool  # admit a request only if all of it would fit now
    swaps: bool  # a preempted request's blocks move to host memory
    cap: TokenCap | None  # token eviction
    recompute_cost: StepCost | None  # if set, a load that is predicted to be slower than this is not made
