"""Which kernels time each kind of layer. A new kind is a class and an entry in `PARTS`, or else one in `STAND_INS`."""

from collections.abc import Callable
from typing import Any, Protocol

from kvsim.costs.models.attention import BlockSparse, CrossAttention, GroupedQuery
from kvsim.costs.models.feed_forward import Experts, LayerEmbedding, Mlp
from kvsim.costs.models.latent import Compressed, Latent, SparseLatent
from kvsim.costs.models.layer import Layer
from kvsim.costs.models.recurrent import DeltaNet, KimiDelta, Lightning, Mamba1, Mamba2, Recurrent
from kvsim.costs.models.span import Span
from kvsim.kernels.layers.attention import GroupedQueryMixer
from kvsim.kernels.layers.feed_forward import make_feed_forward
from kvsim.kernels.layers.latent import LatentMixer
from kvsim.kernels.layers.mixer import Forward, Share
from kvsim.kernels.layers.recurrent import DeltaNetMixer
from kvsim.kernels.layers.step import Step


class Part(Protocol):
    """One GPU's share of one layer. `Mixer` describes the methods."""

    def prepare(self, step: Step, mixes: bool = True) -> Forward: ...

    def verify(self) -> bool: ...


class _FeedForwardPart:
    def __init__(self, layer: Mlp, share: Share) -> None:
        self._layer = make_feed_forward(layer, share.tp, share.precision, share.expert_precision, share.generator)

    def prepare(self, step: Step, mixes: bool = True) -> Forward:
        return lambda x: self._layer(x, step.plain)

    def verify(self) -> bool:
        return self._layer.verify()


PARTS: dict[type[Layer], Callable[[Any, Share], Part]] = {
    GroupedQuery: GroupedQueryMixer,
    Latent: LatentMixer,
    DeltaNet: DeltaNetMixer,
    Mlp: _FeedForwardPart,
    Experts: _FeedForwardPart,
}


def _as(kind: type[Layer]) -> Callable[[Layer], Layer]:
    """Keeps those fields of a layer that a simpler kind has too."""
    return lambda layer: kind(**{name: getattr(layer, name) for name in kind.__struct_fields__})


def _as_mlp(layer: CrossAttention | LayerEmbedding) -> Layer:
    return Mlp(layer.width, sum(map(layer.active_weights, layer.matrices())) // (2 * layer.width), gated=False)


def _as_latent(layer: Compressed) -> Layer:
    """Heads of half the vector's size give it about the same weights and FLOPs."""
    half = layer.head_size // 2
    return Latent(layer.width, Span(), layer.heads, 0, half + 64, half, layer.head_size, 64, layer.query_rank, False)


STAND_INS: dict[type[Layer], tuple[Callable[[Any], Layer], str]] = {
    SparseLatent: (_as(Latent), "Dense MLA stands in for sparse MLA and its indexer."),
    Compressed: (_as_latent, "Dense MLA stands in for compressed attention."),
    BlockSparse: (_as(GroupedQuery), "Full attention stands in for block-sparse attention and its indexer."),
    CrossAttention: (_as_mlp, "An MLP with as many weights stands in for cross-attention."),
    LayerEmbedding: (_as_mlp, "An MLP with as many weights stands in for a layer's own embedding."),
}
_RECURRENCES: tuple[type[Recurrent], ...] = Mamba1, Mamba2, KimiDelta, Lightning
STAND_INS |= {
    kind: (_as(DeltaNet), f"A gated delta net with as large a state stands in for {kind.title}.")
    for kind in _RECURRENCES
}


def timed_as(layer: Layer) -> tuple[Layer, str]:
    """Returns the layer that is timed for this one, and a sentence that says so if it is another."""
    if type(layer) in STAND_INS:
        convert, sentence = STAND_INS[type(layer)]
        layer = convert(layer)
    else:
        sentence = ""
    if isinstance(layer, Latent) and layer.kv_heads:
        shape = layer.width, layer.span, layer.heads, layer.kv_heads, layer.head_size, layer.head_size
        return GroupedQuery(*shape), "Multi-head attention stands in for MLA that is stored as keys and values."
    return layer, sentence
