"""An estimate of step time: each part takes the longer of its arithmetic and its memory traffic."""

from kvsim.costs.gpu import Gpu
from kvsim.costs.model import Model
from kvsim.costs.step import Curve, StepCost, attention_pairs, constant

# Assumed shares of the datasheet's rates.
_FLOPS_SHARE = 0.6
_BANDWIDTH_SHARE = 0.8
_SIZES = sorted({round(2 ** (half / 2)) for half in range(31)})


def roofline(model: Model, gpu: Gpu, tp: int, kv_dtype: str) -> StepCost:
    def seconds(flops: float, moved_bytes: float) -> float:
        arithmetic_s = flops / (gpu.flops_per_s * _FLOPS_SHARE)
        return max(arithmetic_s, moved_bytes / (gpu.memory_bytes_per_s * _BANDWIDTH_SHARE)) / tp

    def dense_s(tokens: int) -> float:
        return seconds(tokens * model.flops_per_token, weight_bytes_read(model, tokens)) + all_reduce_s(
            model, gpu, tp, tokens
        )

    kv_bytes = model.kv_bytes_per_token(tp, kv_dtype)
    pair_flops = model.attention_layers * model.attention.flops_per_pair
    return StepCost(
        dense=Curve(_SIZES, [dense_s(n) for n in _SIZES]),
        sampling=Curve(_SIZES, [seconds(2 * n * model.head_weights, 2 * model.head_weights) for n in _SIZES]),
        decode=constant(0.0),
        context_s=seconds(pair_flops, kv_bytes),
        chunk=Curve(_SIZES, [seconds(attention_pairs(n, 0) * pair_flops, n * kv_bytes) for n in _SIZES]),
        prefix=Curve(_SIZES, [seconds(n * pair_flops, kv_bytes) for n in _SIZES]),
        window_tokens=model.window_tokens,
        window_share=model.sliding_layers / model.attention_layers,
    )


def weight_bytes_read(model: Model, tokens: int) -> float:
    """In one step. Tokens are taken to choose their experts evenly and independently."""
    unused_share = (1 - model.active_experts / max(model.experts, 1)) ** tokens
    experts_bytes = model.expert_weights * model.bytes_per_expert_weight * (1 - unused_share)
    return model.shared_weights * model.bytes_per_weight + experts_bytes


def all_reduce_s(model: Model, gpu: Gpu, tp: int, tokens: int) -> float:
    """Each mixer and MLP ends with a ring all-reduce of 16-bit activations, taken to start in 10 microseconds."""
    if tp == 1:
        return 0.0
    sent_bytes = 2 * (tp - 1) / tp * tokens * model.hidden_size * 2
    reductions = model.attention_layers + model.mamba_layers + model.mlp_layers
    return reductions * (10e-6 + sent_bytes / (gpu.peer_bytes_per_s * _BANDWIDTH_SHARE))
