"""The settings of vLLM's scheduler, in the plain types that compiled code reads fast. Compiled."""

from dataclasses import dataclass

from mypy_extensions import i64


@dataclass(kw_only=True)
class SchedulerLimits:
    """What bounds a step, and what a request needs to be admitted."""

    batched_tokens: i64
    sequences: i64
    watermark_blocks: i64
    long_prefill_tokens: i64
    reserves_prompt: bool  # a request is admitted only if all of it would fit now
