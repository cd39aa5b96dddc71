"""A model's geometry, and the KV bytes and prefill FLOPs that follow from it. A multiply-add is 2 FLOPs."""

from dataclasses import dataclass, field

import numpy as np

from kvsim.costs.cached_layers import CachedLayers
from kvsim.costs.step import attention_pairs
from kvsim_base.errors import InputError
from kvsim_traces.trace import Column

KV_ELEMENT_BYTES = {"auto": 2, "bf16": 2, "fp16": 2, "fp8": 1, "fp8_e4m3": 1, "fp8_e5m2": 1, "fp8_ds_mla": 1}
_DS_MLA_BYTES = 656  # a token, in one layer: FP8 latents with their scales, and a 16-bit rotary part


@dataclass(frozen=True)
class Attention:
    """One attention layer."""

    heads: int
    kv_heads: int  # 0 under MLA, whose latent every GPU holds whole
    head_size: int
    kv_elements: int  # a token
    weights: int
    flops_per_pair: int


@dataclass(frozen=True)
class Mamba:
    """One recurrent layer."""

    state_size: int = 0
    ssm_elements: int = 0
    convolution_elements: int = 0
    weights: int = 0


@dataclass(frozen=True)
class Model:
    """A model's geometry, from which its KV bytes and prefill FLOPs follow."""

    name: str
    hidden_size: int
    vocabulary: int
    tied_embeddings: bool
    attention: Attention
    full_layers: int
    sliding_layers: int
    window_tokens: int
    mamba: Mamba
    mamba_layers: int
    mlp_layers: int
    mlp_weights: int
    """Those that every token passes through, in all layers: dense MLPs, shared experts and routers."""
    expert_weights: int
    """Of all routed experts, in all layers."""
    experts: int
    active_experts: int
    bytes_per_weight: float
    bytes_per_expert_weight: float
    max_model_len: int | None = field(default=None, compare=False)
    """The most tokens in a sequence, if that is known. Models that differ in this alone have the same shape."""

    def __str__(self) -> str:
        return self.name

    @property
    def attention_layers(self) -> int:
        return self.full_layers + self.sliding_layers

    @property
    def mamba_state_size(self) -> int:
        return self.mamba.state_size

    @property
    def shared_weights(self) -> int:
        mixers = self.attention_layers * self.attention.weights + self.mamba_layers * self.mamba.weights
        return mixers + self.mlp_weights

    @property
    def active_weights(self) -> int:
        """The weights that one token passes through."""
        return self.shared_weights + self.expert_weights * self.active_experts // max(self.experts, 1)

    @property
    def head_weights(self) -> int:
        return self.hidden_size * self.vocabulary

    @property
    def total_weights(self) -> int:
        return self.shared_weights + self.expert_weights + self.head_weights * (1 if self.tied_embeddings else 2)

    @property
    def weight_bytes(self) -> int:
        others = self.total_weights - self.expert_weights
        return round(others * self.bytes_per_weight + self.expert_weights * self.bytes_per_expert_weight)

    @property
    def flops_per_token(self) -> int:
        """Without attention over the context. The 6 FLOPs for each element of a Mamba state are an estimate."""
        return 2 * self.active_weights + 6 * self.mamba_layers * self.mamba.ssm_elements

    def check_parallelism(self, tp: int) -> None:
        heads, kv_heads = self.attention.heads, self.attention.kv_heads or 1
        degrees = [n for n in range(1, 1025) if heads % n == 0 and max(kv_heads, n) % min(kv_heads, n) == 0]
        if tp not in degrees:
            raise InputError(f"--tp {tp} does not divide the heads of {self}; use {', '.join(map(str, degrees))}")

    def kv_bytes_per_token(self, tp: int = 1, kv_dtype: str = "auto") -> int:
        """On all GPUs of a replica together. Every layer pays for every token, as in a uniform pool."""
        attention = self.attention
        layer_bytes = _DS_MLA_BYTES if kv_dtype == "fp8_ds_mla" else attention.kv_elements * KV_ELEMENT_BYTES[kv_dtype]
        heads = max(attention.kv_heads, 1)
        return self.attention_layers * layer_bytes // heads * max(heads // tp, 1) * tp

    def cached_layers(self, tp: int = 1, kv_dtype: str = "auto") -> list[CachedLayers]:
        """One entry for each kind of layer that keeps something, in the order of the kinds' first layers."""
        layer_bytes = self.kv_bytes_per_token(tp, kv_dtype) // max(self.attention_layers, 1)
        kinds = [
            CachedLayers("state", self.mamba_layers, state_bytes=self.state_bytes // max(self.mamba_layers, 1)),
            CachedLayers("window", self.sliding_layers, layer_bytes, self.window_tokens),
            CachedLayers("full", self.full_layers, layer_bytes),
        ]
        return [layers for layers in kinds if layers.count]

    @property
    def state_bytes(self) -> int:
        """One checkpoint of all recurrent layers, in 16 bits."""
        return 2 * self.mamba_layers * (self.mamba.ssm_elements + self.mamba.convolution_elements)

    def prefill_flops(self, tokens: int) -> int:
        """To compute a prompt's first tokens: what a hit of that length saves."""
        full, sliding = attention_pairs(tokens, 0), attention_pairs(tokens, self.window_tokens)
        return self._flops(tokens, full, sliding)

    def total_flops(self, lengths: Column) -> int:
        """The sum of `prefill_flops` over many lengths. Exact: totals pass what 64 bits or a float can hold."""
        inside = np.minimum(lengths, self.window_tokens)
        sliding = inside * (inside + 1) // 2 + (lengths - inside) * self.window_tokens
        return self._flops(int(lengths.sum()), _exact_sum(lengths * (lengths + 1) // 2), _exact_sum(sliding))

    def _flops(self, tokens: int, full_pairs: int, sliding_pairs: int) -> int:
        pairs = self.full_layers * full_pairs + self.sliding_layers * sliding_pairs
        return tokens * self.flops_per_token + pairs * self.attention.flops_per_pair


def _exact_sum(values: Column) -> int:
    return (int((values >> 24).sum()) << 24) + int((values & 0xFFFFFF).sum())
