"""The engine's scheduler, under the engine's own names."""

from dataclasses import dataclass

from kvsim.config import conditions as when
from kvsim_base.options import integer, number, option, switch

_GROUP = "Scheduler, as in vLLM"


@dataclass(frozen=True)
class SchedulerSettings:
    max_num_batched_tokens: int = option(8192, integer(1), "The token budget of a step.", _GROUP, needs=when.SERVING)
    max_num_seqs: int = option(256, integer(1), "The most requests running at once.", _GROUP, needs=when.SERVING)
    watermark: float = option(
        0.0, number(0, 0.999), "The fraction of the pool that admission leaves.", _GROUP, needs=when.SERVING
    )
    long_prefill_token_threshold: int = option(
        0, integer(0), "The longest prefill chunk; 0 is off.", _GROUP, needs=when.SERVING
    )
    reserve_full_isl: bool = option(
        True, switch, "Admit a request only if its whole prompt fits.", _GROUP, needs=when.SERVING
    )
    decode_jump: bool = option(
        True, switch, "Skip over plain decode steps. Results are the same.", _GROUP, needs=when.SERVING
    )
