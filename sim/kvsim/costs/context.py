"""What a token of context costs a step, in the one window that `StepCost` can follow."""

import msgspec

from kvsim.costs.model import Model


class ContextCost(msgspec.Struct, frozen=True):
    """The costs of one token of a short context, in all layers, and the shares of them that stop growing.

    Sliding, chunked and sparse attention all attend to a bounded number of keys. They are taken as one window, whose
    length makes the bytes that a long context reads come out right.
    """

    flops_per_pair: float
    read_bytes: float
    window_tokens: int
    window_flops_share: float
    window_bytes_share: float


def context_cost(model: Model, tp: int = 1, kv_dtype: str = "auto") -> ContextCost:
    flops = read_bytes = bounded_flops = bounded_bytes = most_bounded_bytes = 0.0
    for span, flops_per_pair, bytes_per_key in model.attended(tp, kv_dtype):
        flops += flops_per_pair / span.stride
        read_bytes += bytes_per_key / span.stride
        if span.limit:
            bounded_flops += flops_per_pair / span.stride
            bounded_bytes += bytes_per_key / span.stride
            most_bounded_bytes += bytes_per_key / span.stride * span.growth_tokens
    window_tokens = max(round(most_bounded_bytes / bounded_bytes), 1) if bounded_bytes else 0
    return ContextCost(flops, read_bytes, window_tokens, bounded_flops / flops, bounded_bytes / read_bytes)
