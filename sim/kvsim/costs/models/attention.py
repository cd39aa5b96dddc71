"""Attention layers that store keys and values, head by head."""

from typing import ClassVar, Self

from msgspec.structs import replace

from kvsim.costs.cached_layers import CachedLayers, CacheKind
from kvsim.costs.models.config import Config, is_set
from kvsim.costs.models.layer import KV_ELEMENT_BYTES, Attended, Layer, Matrix
from kvsim.costs.models.span import Span


class Attention(Layer, frozen=True):
    """A layer that attends to earlier tokens."""

    kernels: ClassVar[int] = 7

    width: int
    span: Span
    heads: int
    kv_heads: int  # 0 under MLA, whose latent every GPU holds whole
    head_size: int
    value_size: int

    @property
    def module_names(self) -> tuple[str, ...]:
        return "self_attn", "attn", "attention", "self_attention", "mixer"

    @property
    def kv_elements(self) -> int:
        """The elements that it stores for a token."""
        return self.kv_heads * (self.head_size + self.value_size)

    @property
    def flops_per_pair(self) -> int:
        return 2 * self.heads * (self.head_size + self.value_size)

    def key_bytes(self, tp: int, kv_dtype: str) -> int:
        """Sizes one token's key and value on all GPUs. Each GPU holds at least one KV head, if need be a copy."""
        head_bytes = self.kv_elements // max(self.kv_heads, 1) * KV_ELEMENT_BYTES[kv_dtype]
        return head_bytes * max(self.kv_heads // tp, 1) * tp

    def cached(self, tp: int, kv_dtype: str) -> list[CachedLayers]:
        kind: CacheKind = "chunked" if self.span.chunked else "window" if self.span.limit else "full"
        return [CachedLayers(kind, 1, self.key_bytes(tp, kv_dtype), self.span.limit)]

    def attended(self, tp: int, kv_dtype: str) -> list[Attended]:
        return [Attended(self.span, self.flops_per_pair, self.key_bytes(tp, kv_dtype))]

    def splits_over(self, tp: int) -> bool:
        kv_heads = self.kv_heads or 1
        return self.heads % tp == 0 and max(kv_heads, tp) % min(kv_heads, tp) == 0


def read_span(config: Config) -> Span:
    if config.layer_kind == "chunked_attention":
        return Span(config.count("attention_chunk_size"), chunked=True)
    return Span(
        config.count("sliding_window", "sliding_window_size") if config.layer_kind == "sliding_attention" else 0
    )


def read_heads(config: Config) -> int:
    return config.count("num_attention_heads", "n_head", "n_heads")


class GroupedQuery(Attention, frozen=True):
    """Multi-head or grouped-query attention."""

    gate_size: int = 0
    """The outputs of a gate on the layer's result: none, one a head, or one an element."""
    keys_are_values: bool = False
    """One projection then makes both, yet both are stored."""
    borrows_kv: bool = False
    """It then stores nothing, and reads the KV of an earlier layer."""

    @classmethod
    def read(cls, config: Config) -> Self:
        heads = read_heads(config)
        size = config.count("head_dim", "attention_head_dim", "kv_channels", default=max(config.width // heads, 1))
        value_size = config.count("v_head_dim", default=size)
        gating = config.get("gating", "use_head_wise_attn_gate")
        gate_size = heads if str(gating).lower() in ("true", "1", "per-head") else 0
        if config.flag("attn_output_gate", "attention_output_gate") or (is_set(gating) and not gate_size):
            gate_size = heads * value_size
        shape = config.width, read_span(config), heads, _read_kv_heads(config, heads), size, value_size
        return cls(*shape, gate_size, config.flag("attention_k_eq_v"), config.flag("borrows_kv"))

    def __str__(self) -> str:
        name = "attention on an earlier layer's KV" if self.borrows_kv else "attention"
        return f"{name}: {self.heads} heads, {self.kv_heads} KV heads of {self.head_size}"

    def matrices(self) -> list[Matrix]:
        outputs = {"q_proj": self.heads * self.head_size, "o_proj": self.heads * self.value_size}
        outputs["g_proj"] = 0
        outputs["g_proj" if self.gate_size == self.heads else "q_proj"] += self.gate_size  # as checkpoints store it
        if not self.borrows_kv:
            outputs["k_proj"] = self.kv_heads * self.head_size
            outputs["v_proj"] = 0 if self.keys_are_values else self.kv_heads * self.value_size
        return [Matrix(name, self.width * size) for name, size in outputs.items()]

    def cached(self, tp: int, kv_dtype: str) -> list[CachedLayers]:
        return [] if self.borrows_kv else super().cached(tp, kv_dtype)


def _read_kv_heads(config: Config, heads: int) -> int:
    keys = "num_key_value_heads", "num_kv_heads", "n_head_kv", "kv_n_heads", "num_attention_groups"
    single = config.flag("multi_query") and not config.flag("new_decoder_architecture")
    if single or config.get("attn_type") == "multiquery_attention":
        return 1
    if config.flag("multi_query_attention"):
        return config.count("multi_query_group_num", default=1, most=heads)
    return config.count(*keys, default=heads, most=heads)


class BlockSparse(GroupedQuery, frozen=True):
    """MiniMax-M3's attention. It keeps every token, and an indexer picks the blocks that a query attends to."""

    index_heads: int = 0
    index_size: int = 0
    picked_tokens: int = 0

    @classmethod
    def read(cls, config: Config) -> Self:
        sparse = config.section("sparse_attention_config")

        def size(key: str, flat_key: str) -> int:
            return sparse.count(key, default=config.count(flat_key, default=0) or None)

        config.get("index_local_blocks")  # they are among the picked ones
        return replace(
            super().read(config),
            index_heads=size("sparse_num_index_heads", "index_n_heads"),
            index_size=size("sparse_index_dim", "index_head_dim"),
            picked_tokens=size("sparse_topk_blocks", "index_topk_blocks")
            * size("sparse_block_size", "index_block_size"),
        )

    def __str__(self) -> str:
        return f"block-sparse {super().__str__()}, top {self.picked_tokens:,} tokens"

    def matrices(self) -> list[Matrix]:
        keys = self.width * self.index_size
        return [*super().matrices(), Matrix("index_q_proj", self.index_heads * keys), Matrix("index_k_proj", keys)]

    def cached(self, tp: int, kv_dtype: str) -> list[CachedLayers]:
        token_bytes = sum(part.bytes_per_key for part in self.attended(tp, kv_dtype))
        return [CachedLayers("full", 1, token_bytes, block_multiple=128)]

    def attended(self, tp: int, kv_dtype: str) -> list[Attended]:
        scored = Attended(Span(), 2 * self.index_heads * self.index_size, 2 * self.index_size * tp)
        return [Attended(Span(self.picked_tokens), self.flops_per_pair, self.key_bytes(tp, kv_dtype)), scored]


class CrossAttention(GroupedQuery, frozen=True):
    """Attention to an image, which keeps nothing for the text."""

    def __str__(self) -> str:
        return f"cross-{super().__str__()}"

    def cached(self, tp: int, kv_dtype: str) -> list[CachedLayers]:
        return []

    def attended(self, tp: int, kv_dtype: str) -> list[Attended]:
        return []
