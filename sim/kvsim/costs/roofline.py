"""An estimate of step time: each part takes the longer of its arithmetic and its memory traffic."""

from dataclasses import dataclass
from functools import cached_property

from kvsim.costs.context import ContextCost, context_cost
from kvsim.costs.gpu import Gpu
from kvsim.costs.model import Model
from kvsim.costs.step import attention_pairs

# Assumptions: the shares of the peak rates that kernels reach, and the time that starting them takes.
_FLOPS_SHARE = 0.6
_BANDWIDTH_SHARE = 0.85
_LAYER_START_S = 25e-6
_KERNEL_START_S = 8e-6


@dataclass(frozen=True)
class Roofline:
    """The terms of `StepCost`, in seconds, each as a function of its size."""

    model: Model
    gpu: Gpu
    tp: int
    kv_dtype: str = "auto"
    expert_ranks: int = 1
    """The data-parallel ranks that share the routed experts. Each is taken to bring as many tokens as this one."""
    fp8_products: bool = False
    """Whether weights that are stored for it are multiplied in FP8, at twice the rate."""

    def dense(self, tokens: int) -> float:
        model = self.model
        # Tokens are taken to choose their experts evenly and independently.
        unused_share = (1 - model.active_experts / max(model.experts, 1)) ** (tokens * self.expert_ranks)
        read_bytes = model.expert_weights * model.bytes_per_expert_weight * (1 - unused_share) / self.expert_ranks
        read_bytes += model.shared_weights * model.bytes_per_weight
        starts_s = (model.attention_layers + model.mamba_layers) * _LAYER_START_S
        flops = model.flops_per_token - (model.weights.active_in_fp8 if self.fp8_products else 0)
        return starts_s + self._seconds(tokens * flops, read_bytes)

    def sampling(self, rows: int) -> float:
        weights = self.model.head_weights
        return _KERNEL_START_S + self._seconds(2 * rows * weights, weights * self.model.bytes_per_head_weight)

    def decode(self, sequences: int) -> float:
        return self.model.attention_layers * _KERNEL_START_S

    def states(self, sequences: int) -> float:
        """Each decoding sequence reads its recurrent state, and writes it back."""
        return self._seconds(0, 2 * sequences * self.model.state_bytes)

    def chunk(self, tokens: int) -> float:
        return self.decode(1) + self._attention_s(attention_pairs(tokens, 0), tokens)

    def prefix(self, tokens: int) -> float:
        return self._attention_s(tokens, 1)

    def all_reduce(self, tokens: int) -> float:
        """Each mixer and MLP ends with a ring all-reduce of 16-bit activations."""
        if self.tp == 1:
            return 0.0
        model = self.model
        sent_bytes = 2 * (self.tp - 1) / self.tp * tokens * model.hidden_size * 2
        reductions = model.attention_layers + model.mamba_layers + model.mlp_layers
        return reductions * (_KERNEL_START_S + sent_bytes / (self.gpu.peer_bytes_per_s * _BANDWIDTH_SHARE))

    def expert_exchange(self, tokens: int) -> float:
        """Around each MLP, a rank gathers the other ranks' tokens and sends them their results."""
        if self.expert_ranks == 1:
            return 0.0
        sent_bytes = (self.expert_ranks - 1) * tokens * self.model.hidden_size * 2
        each_s = _KERNEL_START_S + sent_bytes / (self.gpu.peer_bytes_per_s * _BANDWIDTH_SHARE)
        return 2 * self.model.mlp_layers * each_s

    def _attention_s(self, pairs: int, kv_tokens: int) -> float:
        return self._seconds(pairs * self._context.flops_per_pair, kv_tokens * self._context.read_bytes)

    @cached_property
    def _context(self) -> ContextCost:
        return context_cost(self.model, self.tp, self.kv_dtype)

    def _seconds(self, flops: float, moved_bytes: float) -> float:
        arithmetic_s = flops / (self.gpu.flops_per_s * _FLOPS_SHARE)
        return max(arithmetic_s, moved_bytes / (self.gpu.memory_bytes_per_s * _BANDWIDTH_SHARE)) / self.tp
