"""Layers that hold weights and keep nothing of a sequence: MLPs, experts, and embeddings of a layer's own."""

from typing import ClassVar, Literal, Self

from kvsim.costs.models.config import Config
from kvsim.costs.models.layer import Layer, Matrix

EXPERT_COUNT_KEYS = "num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"
_ACTIVE_KEYS = (
    "num_experts_per_tok",
    "experts_per_token",
    "num_experts_per_token",
    "top_k_experts",
    "moe_top_k",
    "moe_k",
)
_INNER_KEYS = "intermediate_size", "ffn_dim", "n_inner", "ffn_hidden_size"
_SHARED_COUNT_KEYS = "n_shared_experts", "num_shared_experts", "moe_num_shared_experts"
_SHARED_SIZE_KEYS = (
    "shared_expert_intermediate_size",
    "moe_shared_expert_intermediate_size",
    "shared_intermediate_size",
    "share_expert_dim",
    "share_expert_dims",
)


class Mlp(Layer, frozen=True):
    """A dense MLP."""

    width: int
    inner_size: int
    gated: bool

    @classmethod
    def read(cls, config: Config) -> Self:
        gated = _is_gated(config)
        keys = "intermediate_size_mlp", "dense_intermediate_size", *_INNER_KEYS
        size = config.count(*keys, default=None if gated else 4 * config.width)
        return cls(config.width, 2 * size if config.flag("use_double_wide_mlp") else size, gated)

    def __str__(self) -> str:
        return f"MLP of {self.inner_size:,}"

    @property
    def module_names(self) -> tuple[str, ...]:
        return "mlp", "feed_forward", "block_sparse_moe", "ffn", "moe", "mixer"

    def matrices(self) -> list[Matrix]:
        return self._projections("", self.width * self.inner_size, "linear")

    def _projections(self, prefix: str, weights: int, role: Literal["linear", "experts"]) -> list[Matrix]:
        names = ("gate_proj", "up_proj", "down_proj") if self.gated else ("up_proj", "down_proj")
        return [Matrix(prefix + name, weights, role) for name in names]


def _is_gated(config: Config) -> bool:
    return config.family.gated_mlp and config.get("ffn_dim") is None


class Experts(Mlp, frozen=True):
    """A mixture of experts, with its router and its shared experts."""

    kernels: ClassVar[int] = 10

    experts: int = 0
    active_experts: int = 0
    shared_size: int = 0
    latent_size: int = 0
    """If set, the routed experts work in this width, between two projections."""
    beside_mlp: bool = False

    @classmethod
    def read(cls, config: Config) -> Self:
        experts = config.count(*EXPERT_COUNT_KEYS)
        size = config.count("moe_intermediate_size", "expert_intermediate_size", *_INNER_KEYS)
        shared_experts = config.count(*_SHARED_COUNT_KEYS, default=0)
        config.get("intermediate_size_mlp", "dense_intermediate_size")  # they are for dense layers, if there are any
        return cls(
            config.width,
            size,
            _is_gated(config),
            experts,
            active_experts=config.count(*_ACTIVE_KEYS, most=experts),
            shared_size=config.count(*_SHARED_SIZE_KEYS, default=0) or size * shared_experts,
            latent_size=config.count("moe_latent_size", "routed_expert_hidden_size", default=0),
            beside_mlp=config.flag("enable_moe_block"),
        )

    def __str__(self) -> str:
        latent = f" in a width of {self.latent_size:,}" if self.latent_size else ""
        shared = f", and {self.shared_size:,} shared" if self.shared_size else ""
        return f"experts: {self.active_experts} of {self.experts}, each of {self.inner_size:,}{latent}{shared}"

    @property
    def module_names(self) -> tuple[str, ...]:
        return ("moe", "") if self.beside_mlp else super().module_names

    def matrices(self) -> list[Matrix]:
        routed = self.experts * (self.latent_size or self.width) * self.inner_size
        return [
            *self._projections("experts.", routed, "experts"),
            *self._projections("shared_experts.", self.width * self.shared_size, "linear"),
            Matrix("fc1_latent_proj", self.width * self.latent_size),
            Matrix("fc2_latent_proj", self.width * self.latent_size),
            Matrix("gate", self.width * self.experts, "unquantized"),
        ]

    def active_weights(self, matrix: Matrix) -> int:
        return matrix.weights * self.active_experts // self.experts if matrix.role == "experts" else matrix.weights


class LayerEmbedding(Layer, frozen=True):
    """An embedding that one layer adds to its result, as in the small Gemma-4 models."""

    width: int
    size: int
    vocabulary: int

    @classmethod
    def read(cls, config: Config) -> Self:
        vocabulary = config.count("vocab_size_per_layer_input", "vocab_size")
        return cls(config.width, config.count("hidden_size_per_layer_input"), vocabulary)

    def __str__(self) -> str:
        return f"embedding of {self.size:,}"

    def matrices(self) -> list[Matrix]:
        names = "per_layer_input_gate", "per_layer_projection", "per_layer_model_projection"
        projections = [Matrix(name, self.width * self.size) for name in names]
        return [*projections, Matrix("embed_tokens_per_layer", self.vocabulary * self.size, "lookup")]
