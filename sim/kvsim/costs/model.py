"""A model's geometry, and the KV bytes and prefill FLOPs that follow from it. A multiply-add is 2 FLOPs."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from msgspec.structs import replace

from kvsim.costs.cached_layers import CachedLayers
from kvsim.costs.models.attention import Attention
from kvsim.costs.models.feed_forward import Experts, Mlp
from kvsim.costs.models.layer import KV_ELEMENT_BYTES as KV_ELEMENT_BYTES
from kvsim.costs.models.layer import Attended, Layer
from kvsim.costs.models.recurrent import Recurrent
from kvsim.costs.models.span import Span
from kvsim.costs.models.weights import Weights
from kvsim_base.errors import InputError
from kvsim_base.notes import Note
from kvsim_traces.trace import Column

_Kind = TypeVar("_Kind", bound=Layer)
_BLACKWELL = re.compile(r"b[123]00", re.IGNORECASE)
_LATENT_BESIDE_STATES_MULTIPLE = 128


@dataclass(frozen=True)
class Model:
    """A model's geometry, from which its KV bytes and prefill FLOPs follow."""

    name: str
    hidden_size: int
    vocabulary: int
    tied_embeddings: bool
    layers: tuple[tuple[Layer, int], ...]
    """Each distinct layer with its count, in the order of their first places."""
    weights: Weights
    bytes_per_head_weight: float
    default_kv_dtype: str
    """The KV type that vLLM takes `auto` to mean."""
    # Models that differ only in what follows have the same shape.
    fp8_kv_on_blackwell: bool = field(compare=False)
    max_model_len: int | None = field(compare=False)
    """The most tokens in a sequence, if that is known."""
    quantization: str = field(compare=False)
    has_towers: bool = field(compare=False)
    """Whether it also has encoders of images or sound, which no figure here counts."""
    notes: tuple[Note, ...] = field(compare=False)
    """What the user must be told of how its files were read."""
    config: dict[str, Any] = field(compare=False, repr=False)
    """The fields of its `config.json`."""
    quantization_file: dict[str, Any] | None = field(compare=False, repr=False)
    """The fields of its `hf_quant_config.json`, if it has one."""

    def __str__(self) -> str:
        return self.name

    # Layers

    @cached_property
    def attention(self) -> Attention:
        """The first attention layer."""
        return next(iter(self._layers_of(Attention)))

    @cached_property
    def mamba(self) -> Recurrent:
        """The first recurrent layer, or an empty one."""
        return next(iter(self._layers_of(Recurrent)), Recurrent())

    @cached_property
    def attention_layers(self) -> int:
        return self._layers_of(Attention).total()

    @cached_property
    def mamba_layers(self) -> int:
        """The recurrent layers of any kind."""
        return self._layers_of(Recurrent).total()

    @cached_property
    def mlp_layers(self) -> int:
        """The MLPs, dense or of experts. Experts beside a dense MLP count as one with it."""
        mlps = self._layers_of(Mlp).items()
        return sum(count for mlp, count in mlps if not (isinstance(mlp, Experts) and mlp.beside_mlp))

    @cached_property
    def kernels(self) -> int:
        """About how many a step runs. Each layer quantizes the inputs of two products if they are taken in FP8."""
        quantizing = 2 * self.weights.active_in_fp8 / self.weights.active
        return round(sum((layer.kernels + quantizing) * count for layer, count in self.layers))

    @cached_property
    def full_layers(self) -> int:
        """The layers that keep something of every token. Only users' policies read it, from their context."""
        return sum(kept.count for kept in self.cached_layers() if kept.kind == "full")

    @cached_property
    def sliding_layers(self) -> int:
        """The layers that keep a sliding window or a chunk."""
        return sum(kept.count for kept in self.cached_layers() if kept.span_tokens)

    @cached_property
    def window_tokens(self) -> int:
        """The longest window or chunk, or 0."""
        return max(kept.span_tokens for kept in self.cached_layers())

    @property
    def mamba_state_size(self) -> int:
        return self.mamba.state_size

    def check_parallelism(self, tp: int) -> None:
        if tp not in (degrees := self.parallel_degrees):
            raise InputError(f"--tp {tp} does not divide the heads of {self}; use {', '.join(map(str, degrees))}")

    @cached_property
    def parallel_degrees(self) -> list[int]:
        """The numbers of GPUs among which tensor parallelism can share it."""
        degrees = range(1, min(self.attention.heads, 1024) + 1)
        return [tp for tp in degrees if all(layer.splits_over(tp) for layer, _ in self.layers)]

    def _layers_of(self, kind: type[_Kind]) -> Counter[_Kind]:
        return Counter({layer: count for layer, count in self.layers if isinstance(layer, kind)})

    # Weights

    @cached_property
    def experts(self) -> int:
        return max((layer.experts for layer in self._layers_of(Experts)), default=0)

    @cached_property
    def active_experts(self) -> int:
        return max((layer.active_experts for layer in self._layers_of(Experts)), default=0)

    @cached_property
    def expert_layers(self) -> int:
        return self._layers_of(Experts).total()

    @property
    def mlp_weights(self) -> int:
        """Those of all dense MLPs, shared experts and routers. Only users' policies read it, from their context."""
        return sum(mlp.weights * count for mlp, count in self._layers_of(Mlp).items()) - self.expert_weights

    @property
    def expert_weights(self) -> int:
        """Those of all routed experts, in all layers."""
        return self.weights.experts

    @property
    def shared_weights(self) -> int:
        """Those that every token passes through."""
        return self.weights.shared

    @property
    def active_weights(self) -> int:
        """Those that one token passes through, without the output head."""
        return self.weights.active

    @property
    def head_weights(self) -> int:
        return self.hidden_size * self.vocabulary

    @property
    def total_weights(self) -> int:
        return self.shared_weights + self.expert_weights + self.head_weights + self._embedding_weights

    @property
    def bytes_per_weight(self) -> float:
        """The mean over the weights that every token passes through."""
        return self.weights.shared_bytes / self.shared_weights

    @property
    def bytes_per_expert_weight(self) -> float:
        return self.weights.expert_bytes / self.expert_weights if self.expert_weights else self.bytes_per_weight

    @property
    def weight_bytes(self) -> int:
        ends_bytes = self.head_weights * self.bytes_per_head_weight + 2 * self._embedding_weights
        return round(self.weights.shared_bytes + self.weights.expert_bytes + ends_bytes)

    @property
    def _embedding_weights(self) -> int:
        return self.weights.looked_up + (0 if self.tied_embeddings else self.head_weights)

    # The cache

    def kv_dtype_served(self, kv_dtype: str, device: str = "") -> str:
        """Resolves `auto` as vLLM does on the GPU of this name."""
        if kv_dtype != "auto":
            return kv_dtype
        return "fp8" if self.fp8_kv_on_blackwell and _BLACKWELL.search(device) else self.default_kv_dtype

    def cached_layers(self, tp: int = 1, kv_dtype: str = "auto") -> list[CachedLayers]:
        """One entry for each kind of layer that keeps something, in the order of the kinds' first layers."""
        kinds: dict[tuple[str, int], list[CachedLayers]] = {}
        for layer, count in self.layers:
            for kept in layer.cached(tp, self.kv_dtype_served(kv_dtype)):
                if self.mamba_layers and isinstance(layer, Attention) and not layer.kv_heads:
                    kept = replace(kept, block_multiple=_LATENT_BESIDE_STATES_MULTIPLE)
                kinds.setdefault((kept.kind, kept.span_tokens), []).extend([kept] * count)
        return list(map(_merged, kinds.values()))

    def kv_bytes_per_token(self, tp: int = 1, kv_dtype: str = "auto") -> int:
        """On all GPUs of a replica together. Every layer pays for every token, as in a uniform pool."""
        dtype = self.kv_dtype_served(kv_dtype)
        sizes = (kept.bytes_per_token * count for layer, count in self.layers for kept in layer.cached(tp, dtype))
        return math.ceil(sum(sizes))

    @property
    def state_bytes(self) -> int:
        """One checkpoint of all recurrent layers, in the types that vLLM keeps them in."""
        return sum(layer.state_bytes(1) * count for layer, count in self._layers_of(Recurrent).items())

    @property
    def state_bytes_at_16_bits(self) -> int:
        """The same as Megatron-LM and Marconi keep it."""
        recurrent = self._layers_of(Recurrent).items()
        return sum(2 * (layer.ssm_elements + layer.convolution_elements) * count for layer, count in recurrent)

    # FLOPs

    def attended(self, tp: int = 1, kv_dtype: str = "auto") -> list[Attended]:
        """Lists the spans that queries attend to, each with the FLOPs and bytes of a key in all layers together."""
        flops: Counter[Span] = Counter()
        key_bytes: Counter[Span] = Counter()
        for layer, count in self.layers:
            for part in layer.attended(tp, self.kv_dtype_served(kv_dtype)):
                flops[part.span] += part.flops_per_pair * count
                key_bytes[part.span] += part.bytes_per_key * count
        return [Attended(span, flops[span], key_bytes[span]) for span in flops]

    @cached_property
    def flops_per_token(self) -> int:
        """Without attention over the context. The 6 FLOPs for each element of a recurrent state are an estimate."""
        state_elements = sum(layer.ssm_elements * count for layer, count in self._layers_of(Recurrent).items())
        return 2 * self.active_weights + 6 * state_elements

    def prefill_flops(self, tokens: int) -> int:
        """To compute a prompt's first tokens: what a hit of that length saves."""
        flops = tokens * self.flops_per_token
        for span, flops_per_pair, _ in self._attended:
            flops += flops_per_pair * span.pairs(tokens)
        return flops

    def total_flops(self, lengths: Column) -> int:
        """The sum of `prefill_flops` over many lengths. Exact: totals pass what 64 bits or a float can hold."""
        attention = sum(part.flops_per_pair * part.span.total_pairs(lengths) for part in self._attended)
        return int(lengths.sum()) * self.flops_per_token + attention

    @cached_property
    def _attended(self) -> list[Attended]:
        return self.attended()


def _merged(layers: list[CachedLayers]) -> CachedLayers:
    return replace(
        layers[0],
        count=len(layers),
        bytes_per_token=sum(layer.bytes_per_token for layer in layers) / len(layers),
        state_bytes=max(layer.state_bytes for layer in layers),
        block_multiple=max(layer.block_multiple for layer in layers),
    )
