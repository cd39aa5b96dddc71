"""What every kind of layer can say of itself. Here attention and the MLP that follows it are two layers."""

from typing import ClassVar, Literal, NamedTuple

import msgspec

from kvsim.costs.cached_layers import CachedLayers
from kvsim.costs.models.span import Span

KV_ELEMENT_BYTES = {"auto": 2, "bf16": 2, "fp16": 2, "fp8": 1, "fp8_e4m3": 1, "fp8_e5m2": 1, "fp8_ds_mla": 1}


class Matrix(NamedTuple):
    """Weights under the name that checkpoints give them, which is how a quantization scheme picks them out."""

    name: str
    weights: int
    role: Literal["linear", "experts", "unquantized", "lookup"] = "linear"


class Attended(NamedTuple):
    """Keys that a layer's queries attend to or score. The bytes are read by all GPUs of a replica together."""

    span: Span
    flops_per_pair: int
    bytes_per_key: int


class Layer(msgspec.Struct, frozen=True):
    """The geometry of one layer. A subclass also has `read(config)`, and prints as what it is in a few words."""

    kernels: ClassVar[int] = 4
    """About how many kernels an engine runs for it in a step, with its norm and without any that quantize."""

    @property
    def module_names(self) -> tuple[str, ...]:
        """What checkpoints call such a layer."""
        return ("",)

    def matrices(self) -> list[Matrix]:
        return []

    def cached(self, tp: int, kv_dtype: str) -> list[CachedLayers]:
        """Lists what it keeps of a sequence."""
        return []

    def attended(self, tp: int, kv_dtype: str) -> list[Attended]:
        return []

    def splits_over(self, tp: int) -> bool:
        """Tells whether tensor parallelism can share it among so many GPUs."""
        return True

    @property
    def weights(self) -> int:
        return sum(matrix.weights for matrix in self.matrices())

    def active_weights(self, matrix: Matrix) -> int:
        """Counts the weights of one of its matrices that a token passes through."""
        return 0 if matrix.role == "lookup" else matrix.weights
