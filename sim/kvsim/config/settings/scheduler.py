"""The engine's scheduler, under the engine's own names."""

from kvsim.config import conditions as when
from kvsim.config.plugins import Plugin, load_plugin
from kvsim.config.settings.group import settings_group
from kvsim.config.speculation import Speculation, parse_speculation
from kvsim.scheduling.orders import QUEUE_ORDERS, QueueOrder
from kvsim_base.options import integer, number, option, switch

_GROUP = "Scheduler, as in vLLM"
_VLLM = when.SERVING, when.engine("vllm", "megatron")


def _queue_order(wanted: object) -> Plugin[QueueOrder]:
    return load_plugin(wanted, QueueOrder, QUEUE_ORDERS)


@settings_group
class SchedulerSettings:
    max_num_batched_tokens: int = option(
        None,
        integer(1),
        "The token budget of a step. Default: the engine's, for the GPU.",
        _GROUP,
        needs=when.CHUNKS,
        harmless=True,
    )
    max_num_seqs: int = option(
        None,
        integer(1),
        "The most requests running. Default: the engine's, for the GPU.",
        _GROUP,
        needs=when.GPU_IN_USE,
        harmless=True,
    )
    watermark: float = option(
        0.0, number(0, 0.999), "The fraction of the pool that admission leaves.", _GROUP, needs=_VLLM
    )
    long_prefill_token_threshold: int = option(
        0, integer(0), "The longest prefill chunk; 0 is off.", _GROUP, needs=_VLLM
    )
    reserve_full_isl: bool = option(True, switch, "Admit a request only if its whole prompt fits.", _GROUP, needs=_VLLM)
    async_scheduling: bool = option(
        True, switch, "Plan the next step while one runs.", _GROUP, needs=when.SERVING, before=False
    )
    async_scheduling_depth: int = option(
        2, integer(2, 64), "How many steps may be in flight.", _GROUP, needs=(*_VLLM, when.ASYNC)
    )
    stop_tokens: bool = option(
        True, switch, "Answers end by a stop token, unforeseen, not at max_tokens.", _GROUP, needs=(*_VLLM, when.ASYNC)
    )
    scheduling_policy: Plugin[QueueOrder] = option(
        "fcfs", _queue_order, f"The queue's order: {', '.join(QUEUE_ORDERS)} or my.py:Mine.", _GROUP, needs=when.SERVING
    )
    cache_aware_admission_window: int = option(
        0, integer(0), "Sort this many from the front of the queue by their hits; 0 is off.", _GROUP, needs=_VLLM
    )
    cache_aware_admission_threshold: float = option(
        0.5, number(0, 1), "The share of the pool in use from which they are sorted.", _GROUP, needs=when.WINDOW
    )
    schedule_conservativeness: float = option(
        1.0,
        number(0, 1e6),
        "Scales the memory that SGLang sets aside for the answers of running requests.",
        _GROUP,
        needs=(when.SERVING, when.engine("sglang")),
    )
    speculative: Speculation | None = option(
        None,
        parse_speculation,
        "Speculative decoding, as in method=eagle:tokens=3:rate=0.7, or with accepted=2 for a fixed count.",
        _GROUP,
        needs=when.SERVING,
    )
    decode_jump: bool = option(
        True, switch, "Skip over plain decode steps. Results are the same.", _GROUP, needs=when.SERVING
    )
