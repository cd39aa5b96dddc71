"""The settings of vLLM's scheduler, in the plain types that compiled code reads fast. Compiled."""

from dataclasses import dataclass


@dataclass(kw_only=True)
class SchedulerLimits:
    batched_tokens: int
    sequences: int
    watermark_blocks: int
    long_prefill_tokens: int
    reserves_prompt: bool  # a request is admitted only if all of it would fit now
