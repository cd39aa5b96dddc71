"""An estimate of step time, from the arithmetic and the memory traffic of its kernels, and from how many they are."""

import math
from functools import cached_property

import msgspec
import numpy as np
from numpy.typing import NDArray

from kvsim.costs.all_reduce import all_reduce_curve, link_s
from kvsim.costs.context import ContextCost, context_cost
from kvsim.costs.gpu import Gpu
from kvsim.costs.kernel_sets import ENGINE, KernelSet
from kvsim.costs.model import Model
from kvsim.costs.step import Curve, attention_pairs

# Fitted to aiconfigurator's timings of vLLM's kernels. docs/how-it-works/latency.md has the errors.
_EXPERT_PADDING_ROWS = 76  # each expert's tokens fill whole tiles
_EXPERT_PASSES = 8  # how often a token's activations cross memory, for each of its experts

# Assumptions.
_ATTENTION_KERNELS = 2
_RESIDUAL_PASSES = 4  # of a layer's norm and addition, which every GPU does for all tokens
_SPLIT_PASSES = 6  # of its other elementwise kernels


class Roofline(msgspec.Struct, frozen=True, dict=True):
    """The terms of `StepCost` for one GPU, in seconds, each as a function of its size."""

    model: Model
    gpu: Gpu
    tp: int
    kv_dtype: str = "auto"
    expert_ranks: int = 1
    """The data-parallel ranks that share the routed experts. Each is taken to bring as many tokens as this one."""
    expert_parallel: bool = False
    kernels: KernelSet = ENGINE

    def dense(self, tokens: int) -> float:
        model, weights = self.model, self.model.weights
        routed = weights.active - weights.shared
        in_fp8 = weights.active_in_fp8 - (routed if weights.experts_in_fp8 else 0)
        flops = (
            model.flops_per_token - 2 * routed - 2 * in_fp8 * (1 - 1 / (self._fp8_speed_up * self.kernels.fp8_speed))
        )
        products_s = self._seconds(tokens * flops, weights.shared_bytes)
        passes = (_RESIDUAL_PASSES + _SPLIT_PASSES / self.tp) * self._reductions
        starts_s = model.kernels * self.kernels.start_s - self._attention_starts_s
        return starts_s + products_s + self._passes_s(passes * tokens) + self.experts(tokens)

    def experts(self, tokens: int) -> float:
        """The routed experts of all layers, on the GPU that takes longest."""
        model, gpus = self.model, self.tp * self.expert_ranks
        if not model.experts:
            return 0.0
        tokens *= self.expert_ranks
        rows, used = float(tokens * model.active_experts), self._used_experts(tokens)
        moved_rows = rows
        if self.expert_parallel:
            rows, used = _busiest(rows, gpus) * gpus, min(_busiest(used, gpus) * gpus, model.experts)
            moved_rows = rows / gpus
        weights = model.expert_weights / model.experts / gpus
        flops_per_s = self.gpu.flops_per_s * self.gpu.shares.expert_flops
        flops_per_s *= self._fp8_speed_up if model.weights.experts_in_fp8 else 1
        if model.bytes_per_expert_weight < 1:
            rows *= self.kernels.four_bit_slowdown
        arithmetic_s = 2 * weights * (rows + _EXPERT_PADDING_ROWS * used) / flops_per_s
        reading_s = used * weights * model.bytes_per_expert_weight / self._bytes_per_s
        products_s = math.hypot(arithmetic_s, reading_s)  # these kernels overlap the two only in part
        moving_s = self._passes_s(_EXPERT_PASSES * moved_rows * model.expert_layers)
        return (products_s + moving_s) / self.kernels.expert_speed

    def sampling(self, rows: int) -> float:
        weights = self.model.head_weights
        return 4 * self.kernels.start_s + self._seconds(2 * rows * weights, weights * self.model.bytes_per_head_weight)

    def decode(self, sequences: int) -> float:
        """Each decoding sequence also reads its recurrent state, and writes it back."""
        return self._attention_starts_s + self._seconds(0, 2 * sequences * self.model.state_bytes)

    def chunk(self, tokens: int) -> float:
        return self._attention_starts_s + self._attention_s(attention_pairs(tokens, 0), tokens)

    def prefix(self, tokens: int) -> float:
        return self._attention_s(tokens, 1)

    def all_reduce(self, tokens: int) -> float:
        """Each mixer and MLP ends with an all-reduce of 16-bit activations."""
        return 0.0 if self.tp == 1 else self._reductions * self._all_reduce.at(tokens * self.model.hidden_size * 2)

    def expert_exchange(self, tokens: int) -> float:
        """Around each MLP, a rank gathers the other ranks' tokens and sends them their results."""
        if self.expert_ranks == 1:
            return 0.0
        sent_bytes = (self.expert_ranks - 1) * tokens * self.model.hidden_size * 2
        return 2 * self.model.mlp_layers * link_s(self.gpu, sent_bytes)

    def _used_experts(self, tokens: int) -> float:
        """How many of a layer's experts get a token."""
        return float(self.model.experts - (self._passed_over**tokens).sum())

    @cached_property
    def _passed_over(self) -> NDArray[np.float64]:
        """The chance that a token does not choose each expert, where their popularity follows a power law."""
        model = self.model
        popularity = np.arange(1.0, model.experts + 1) ** -self.kernels.routing_skew
        draws = 0.0
        for _ in range(30):  # a token draws until it has so many different ones
            draws += (model.active_experts - (1 - np.exp(-draws * popularity)).sum()) / popularity.sum()
        return np.exp(-draws * popularity)

    def _attention_s(self, pairs: int, kv_tokens: int) -> float:
        flops = pairs * self._context.flops_per_pair / self.kernels.attention_speed
        return self._seconds(flops, kv_tokens * self._context.read_bytes)

    def _passes_s(self, rows: float) -> float:
        return rows * self.model.hidden_size * 2 / self._bytes_per_s

    def _seconds(self, flops: float, moved_bytes: float) -> float:
        """For work that the GPUs share evenly."""
        return max(flops / (self.gpu.flops_per_s * self.gpu.shares.flops), moved_bytes / self._bytes_per_s) / self.tp

    @property
    def _bytes_per_s(self) -> float:
        return self.gpu.memory_bytes_per_s * self.gpu.shares.bandwidth

    @property
    def _attention_starts_s(self) -> float:
        return self.model.attention_layers * _ATTENTION_KERNELS * self.kernels.start_s

    @property
    def _reductions(self) -> int:
        return self.model.attention_layers + self.model.mamba_layers + self.model.mlp_layers

    @cached_property
    def _fp8_speed_up(self) -> float:
        return self.gpu.shares.fp8_speed_up if self.gpu.has_fp8 else 1.0

    @cached_property
    def _all_reduce(self) -> Curve:
        return all_reduce_curve(self.gpu, self.tp)

    @cached_property
    def _context(self) -> ContextCost:
        return context_cost(self.model, self.tp, self.kv_dtype)


def _busiest(items: float, bins: int) -> float:
    """About the most items that one bin gets, when they fall at random."""
    mean = items / bins
    return min(mean + math.sqrt(2 * mean * math.log(bins)), items)
