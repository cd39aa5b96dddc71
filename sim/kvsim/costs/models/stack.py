"""Builds a model's layers. A new kind of layer is a class, and an entry in `LAYER_KINDS`."""

import math
from collections.abc import Callable
from typing import Any

from kvsim.costs.models.attention import BlockSparse, CrossAttention, GroupedQuery, read_heads
from kvsim.costs.models.config import Config, Fields, is_set
from kvsim.costs.models.feed_forward import Experts, LayerEmbedding, Mlp
from kvsim.costs.models.latent import Compressed, Latent, SparseLatent
from kvsim.costs.models.layer import Layer
from kvsim.costs.models.layouts import FULL, SLIDING, layer_kinds, mlp_kinds
from kvsim.costs.models.recurrent import DeltaNet, KimiDelta, Lightning, Mamba1, Mamba2
from kvsim_base.errors import brief


def _attention(config: Config) -> Layer:
    if config.layer_kind == SLIDING and config.peek("compress_ratios", "compress_rates"):
        return Compressed.read(config)
    if not is_set(config.peek("kv_lora_rank")):
        return GroupedQuery.read(config)
    return (SparseLatent if is_set(config.peek("index_topk")) and config.layer_kind == FULL else Latent).read(config)


def _mamba(config: Config) -> Layer:
    return (Mamba2 if config.peek("mamba_num_heads", "mamba_n_heads") else Mamba1).read(config)


LAYER_KINDS: dict[str, Callable[[Config], Layer]] = {
    FULL: _attention,
    SLIDING: _attention,
    "chunked_attention": _attention,
    "compressed_sparse_attention": Compressed.read,
    "heavily_compressed_attention": Compressed.read,
    "minimax_m3_sparse": BlockSparse.read,
    "cross_attention": CrossAttention.read,
    "mamba": _mamba,
    "delta_net": DeltaNet.read,
    "kda": KimiDelta.read,
    "lightning": Lightning.read,
    "mlp": Mlp.read,
    "moe": Experts.read,
    "layer_embedding": LayerEmbedding.read,
}


def read_stack(config: Config) -> list[list[Layer]]:
    """Reads the parts of each of the file's layers, such as its attention and its MLP."""
    kinds = layer_kinds(config)
    if strange := [kind for kind in kinds if kind not in LAYER_KINDS]:
        raise config.error(f"layers of type {brief(strange[0])} are not modelled; known: {', '.join(LAYER_KINDS)}")
    layers = len(kinds)
    following = mlp_kinds(config, layers) if config.family.mlp_in_every_layer else [[]] * layers
    embedding = ["layer_embedding"] if config.count("hidden_size_per_layer_input", default=0) else []
    stack, read = [], dict[str, list[Layer]]()
    for index, kind in enumerate(kinds):
        searched, absent = _searched_block(config, index, layers)
        own = _own_fields(config, index)
        overrides = _sizes_of_kind(config, kind) | _sizes_at(config, index, layers) | searched | own.stated
        names = [name for name in (kind, *following[index], *embedding) if name not in absent]
        # Most layers repeat an earlier one. Only an indexer depends on its layer's place in another way.
        key = repr((names, overrides, index if config.peek("index_topk") else None))
        if key not in read:
            read[key] = [LAYER_KINDS[name](config.of_layer(index, name, overrides)) for name in names]
        stack.append(read[key])
        if unused := [key for key in own.unused() if not config.has_used(key)]:
            raise own.error(f"{brief(unused[0])} is not modelled; remove it to take the layer as the others")
    return stack


def _sizes_of_kind(config: Config, kind: str) -> dict[str, Any]:
    """Reads the sizes that some families give to their full layers, or to their sliding ones, alone."""
    keys = "num_attention_heads", "num_key_value_heads", "head_dim", "v_head_dim"
    if kind == SLIDING:
        sizes = {key: config.get(f"swa_{key}") for key in keys}
        other_heads = config.section("attention_other_setting").get("num_attention_heads")
        sizes["num_attention_heads"] = (
            config.get("swa_num_attention_heads", "num_sliding_attention_heads") or other_heads
        )
        sizes["attention_k_eq_v"] = False
    else:
        sizes = {"head_dim": config.get("global_head_dim")}
        if config.peek("attention_k_eq_v") is not None:
            kv_heads = config.get("num_global_key_value_heads")
            sizes["num_key_value_heads"] = kv_heads if config.flag("attention_k_eq_v") else None
    return {key: value for key, value in sizes.items() if value is not None}


def _sizes_at(config: Config, index: int, layers: int) -> dict[str, Any]:
    """Reads what depends on a layer's place: its heads, and whether it is among the last, which borrow their KV."""
    borrows = index >= layers - config.count("num_kv_shared_layers", default=0, most=layers - 1)
    sizes: dict[str, Any] = {"borrows_kv": True} if borrows else {"use_double_wide_mlp": False}
    if config.get("num_attention_heads_per_layer"):
        sizes["num_attention_heads"] = config.items("num_attention_heads_per_layer", layers)[index]
    return sizes


def _own_fields(config: Config, index: int) -> Fields:
    by_layer = config.section("per_layer_config").stated
    own: object = next(
        (fields for key, fields in by_layer.items() if str(key).lstrip("0") == str(index).lstrip("0")), {}
    )
    return config.inner(f"per_layer_config of layer {index}", own)


def _searched_block(config: Config, index: int, layers: int) -> tuple[dict[str, Any], list[str]]:
    """Reads the sizes that an architecture search gave to a layer, and the kinds of the parts that it took out."""
    if not config.get("block_configs"):
        return {}, []
    block = config.inner(f"block_configs of layer {index}", config.items("block_configs", layers)[index])
    attention, mlp = block.section("attention"), block.section("ffn")
    sizes: dict[str, Any] = {}
    if group := attention.count("n_heads_in_group", default=0):
        sizes["num_key_value_heads"] = read_heads(config) // group
    if multiple := mlp.number("ffn_mult"):
        sizes["intermediate_size"] = math.ceil(int(2 * multiple * config.width / 3) / 256) * 256
    absent = [kind for kind, part in ((FULL, attention), ("mlp", mlp)) if part.flag("no_op")]
    for part in (block, attention, mlp):
        if unused := part.unused():
            raise part.error(f"{brief(unused[0])} is not modelled; only n_heads_in_group, ffn_mult and no_op are")
    return sizes, absent
