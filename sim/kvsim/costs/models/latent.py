"""Attention layers that store one vector for all heads, which tensor parallelism copies to every GPU."""

from typing import ClassVar, Self

import msgspec
from msgspec.structs import replace

from kvsim.costs.cached_layers import CachedLayers
from kvsim.costs.models.attention import Attention, read_heads, read_span
from kvsim.costs.models.config import Config
from kvsim.costs.models.layer import KV_ELEMENT_BYTES, Attended, Matrix
from kvsim.costs.models.span import Span

COMPRESSION_RATIOS = {"sliding_attention": 0, "compressed_sparse_attention": 4, "heavily_compressed_attention": 128}


class Indexer(msgspec.Struct, frozen=True):
    """Scores all keys cheaply, so that a query need attend only to the best."""

    heads: int
    size: int

    @classmethod
    def read(cls, config: Config) -> Self:
        return cls(config.count("index_n_heads"), config.count("index_head_dim"))

    def scored(self, tp: int, stride: int = 1) -> Attended:
        """Its keys are FP8 with a 4-byte scale, whatever the KV type."""
        return Attended(Span(stride=stride), 2 * self.heads * self.size, (self.size + 4) * tp)


class Latent(Attention, frozen=True):
    """Multi-head latent attention (MLA)."""

    kernels: ClassVar[int] = 18

    rank: int
    rotary_size: int
    query_rank: int
    gated: bool

    @classmethod
    def read(cls, config: Config) -> Self:
        heads, plain, rotary = read_heads(config), config.count("qk_nope_head_dim"), config.count("qk_rope_head_dim")
        expands = not config.family.caches_latent
        value_size = config.count("v_head_dim", default=max(config.width // heads, 1) if expands else None)
        shape = config.width, read_span(config), heads, heads if expands else 0, plain + rotary, value_size
        ranks = config.count("kv_lora_rank"), rotary, config.count("q_lora_rank", default=0)
        return cls(*shape, *ranks, config.flag("mla_use_output_gate"))

    def __str__(self) -> str:
        stored = "stored as keys and values" if self.kv_heads else f"a latent of {self.kv_elements}"
        return f"MLA: {self.heads} heads, {stored}"

    @property
    def kv_elements(self) -> int:
        """Where vLLM stores keys and values, it pads the values to the keys' size."""
        return 2 * self.kv_heads * self.head_size or self.rank + self.rotary_size

    def key_bytes(self, tp: int, kv_dtype: str) -> int:
        if kv_dtype == "fp8_ds_mla":  # an FP8 latent, a 4-byte scale for each 128 of it, and a 16-bit rotary part
            return (self.rank + self.rank // 32 + 2 * self.rotary_size) * tp
        return super().key_bytes(tp, kv_dtype)

    def matrices(self) -> list[Matrix]:
        queries, outputs = self.heads * self.head_size, self.heads * self.value_size * self.width
        return [
            Matrix("q_proj", 0 if self.query_rank else self.width * queries),
            Matrix("q_a_proj", self.width * self.query_rank),
            Matrix("q_b_proj", self.query_rank * queries),
            Matrix("kv_a_proj_with_mqa", self.width * (self.rank + self.rotary_size)),
            Matrix("kv_b_proj", self.rank * self.heads * (self.head_size - self.rotary_size + self.value_size)),
            Matrix("o_proj", outputs),
            Matrix("g_proj", outputs if self.gated else 0),
        ]


class SparseLatent(Latent, frozen=True):
    """MLA that keeps every token, and attends to those that an indexer picks: its own, or an earlier layer's."""

    picked_tokens: int = 0
    indexer: Indexer | None = None

    @classmethod
    def read(cls, config: Config) -> Self:
        indexer = Indexer.read(config) if _has_indexer(config) else None
        return replace(super().read(config), picked_tokens=config.count("index_topk"), indexer=indexer)

    def __str__(self) -> str:
        indexer = "own" if self.indexer else "an earlier"
        return f"sparse {super().__str__()}, top {self.picked_tokens:,} by {indexer} indexer"

    @property
    def flops_per_pair(self) -> int:
        """It works on the latent itself, where plain MLA's prefill expands it."""
        return 2 * self.heads * (2 * self.rank + self.rotary_size)

    def matrices(self) -> list[Matrix]:
        if (indexer := self.indexer) is None:
            return super().matrices()
        queries = Matrix("indexer.wq_b", (self.query_rank or self.width) * indexer.heads * indexer.size)
        return [*super().matrices(), queries, Matrix("indexer.wk", self.width * (indexer.size + indexer.heads))]

    def cached(self, tp: int, kv_dtype: str) -> list[CachedLayers]:
        return [CachedLayers("full", 1, sum(part.bytes_per_key for part in self.attended(tp, kv_dtype)))]

    def attended(self, tp: int, kv_dtype: str) -> list[Attended]:
        picked = Attended(Span(self.picked_tokens), self.flops_per_pair, self.key_bytes(tp, kv_dtype))
        return [picked, self.indexer.scored(tp)] if self.indexer else [picked]


def _has_indexer(config: Config) -> bool:
    index, period = config.layer_index, config.count("index_topk_freq", default=0) or 1
    offset = 2 if config.get("index_skip_topk_offset") is None else config.count("index_skip_topk_offset", default=0)
    lists = [config.items(key, index + 1) for key in ("indexer_types", "index_topk_pattern") if config.get(key)]
    if not lists:
        return max(index - offset + 1, 0) % period == 0
    if lists[0][index] not in ("full", "F", "shared", "S"):
        raise config.error("indexer_types must list full or shared, and index_topk_pattern F or S")
    return lists[0][index] in ("full", "F")


class Compressed(Attention, frozen=True):
    """DeepSeek-V4's attention: a sliding window, and beyond it one vector for each `ratio` tokens."""

    kernels: ClassVar[int] = 18

    query_rank: int
    output_rank: int
    output_groups: int
    residual_streams: int
    ratio: int
    picked_vectors: int
    indexer: Indexer | None

    @classmethod
    def read(cls, config: Config) -> Self:
        kind, size = config.layer_kind, config.count("head_dim")
        ratio = config.section("compress_rates").count(kind, default=COMPRESSION_RATIOS[kind])
        picked, indexer = config.count("index_topk"), Indexer.read(config)
        shape = config.width, Span(config.count("sliding_window")), read_heads(config), 0, size, size
        ranks = config.count("q_lora_rank"), config.count("o_lora_rank"), config.count("o_groups")
        is_sparse = kind == "compressed_sparse_attention"
        return cls(*shape, *ranks, config.count("hc_mult"), ratio, *((picked, indexer) if is_sparse else (0, None)))

    def __str__(self) -> str:
        name = f"attention compressed {self.ratio} to 1" if self.ratio else "attention"
        picked = f", top {self.picked_vectors:,} by own indexer" if self.indexer else ""
        return f"{name}: {self.heads} heads, a vector of {self.head_size}{picked}"

    @property
    def kv_elements(self) -> int:
        """One vector is both key and value."""
        return self.head_size

    def key_bytes(self, tp: int, kv_dtype: str) -> int:
        """Its only 8-bit format keeps 64 rotary elements at 16 bits, and 8 bytes of scales."""
        return (self.head_size + 64 + 8 if KV_ELEMENT_BYTES[kv_dtype] == 1 else 2 * self.head_size) * tp

    def matrices(self) -> list[Matrix]:
        width, queries, streams = self.width, self.heads * self.head_size, self.residual_streams
        matrices = [
            Matrix("wq_a", width * self.query_rank),
            Matrix("wq_b", self.query_rank * queries),
            Matrix("wkv", width * self.head_size),
            Matrix("wo_a", queries * self.output_rank),
            Matrix("wo_b", self.output_groups * self.output_rank * width),
            Matrix("hc", 2 * streams**2 * (streams + 2) * width, "unquantized"),
        ]
        if indexer := self.indexer:  # its compressors overlap, which doubles them
            matrices.append(Matrix("compressor", 4 * width * (self.head_size + indexer.size), "unquantized"))
            matrices.append(Matrix("indexer", indexer.heads * (self.query_rank * indexer.size + width)))
        elif self.ratio:
            matrices.append(Matrix("compressor", 2 * width * self.head_size, "unquantized"))
        return matrices

    def cached(self, tp: int, kv_dtype: str) -> list[CachedLayers]:
        window, *beyond = self.attended(tp, kv_dtype)
        kept = [CachedLayers("window", 1, window.bytes_per_key, self.span.limit, block_multiple=256)]
        if beyond:
            token_bytes = sum(part.bytes_per_key for part in beyond) / self.ratio
            kept.append(CachedLayers("full", 1, token_bytes, block_multiple=256))
        return kept

    def attended(self, tp: int, kv_dtype: str) -> list[Attended]:
        parts = super().attended(tp, kv_dtype)
        if self.ratio:
            parts.append(parts[0]._replace(span=Span(self.picked_vectors, self.ratio)))
        if self.indexer:
            parts.append(self.indexer.scored(tp, self.ratio))
        return parts
