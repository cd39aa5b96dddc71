"""Recurrent layers, which keep a state of fixed size for a sequence and nothing for a token."""

import math
from typing import ClassVar, Self

from kvsim.costs.cached_layers import CachedLayers
from kvsim.costs.models.attention import read_heads
from kvsim.costs.models.config import Config
from kvsim.costs.models.layer import Layer, Matrix
from kvsim_base.errors import brief

_STATE_ELEMENT_BYTES = {"auto": 2, "bfloat16": 2, "float16": 2, "float32": 4}


class Recurrent(Layer, frozen=True):
    """A layer whose state is a matrix for each head, and the last inputs of a convolution at 16 bits."""

    title: ClassVar[str] = "recurrent"
    block_multiple: ClassVar[int] = 1
    kernels: ClassVar[int] = 9

    heads: int = 0
    state_size: int = 0
    ssm_elements: int = 0
    ssm_element_bytes: int = 2
    convolution_elements: int = 0
    projections: tuple[Matrix, ...] = ()

    def __str__(self) -> str:
        return f"{self.title}: a state of {self.ssm_elements:,} elements at {8 * self.ssm_element_bytes} bits"

    @property
    def module_names(self) -> tuple[str, ...]:
        return "mixer", "mamba"

    def matrices(self) -> list[Matrix]:
        return list(self.projections)

    def state_bytes(self, tp: int) -> int:
        return self.ssm_elements * self.ssm_element_bytes + 2 * self.convolution_elements

    def cached(self, tp: int, kv_dtype: str) -> list[CachedLayers]:
        return [CachedLayers("state", 1, state_bytes=self.state_bytes(tp), block_multiple=self.block_multiple)]

    def splits_over(self, tp: int) -> bool:
        return self.heads % tp == 0


def _state_element_bytes(config: Config) -> int:
    key = config.family.state_dtype_key
    dtype = str(config.get(key) or config.family.defaults.get(key, "auto")) if key else "auto"
    if dtype not in _STATE_ELEMENT_BYTES:
        raise config.error(f"{key} is {brief(dtype)}: expected one of {', '.join(_STATE_ELEMENT_BYTES)}")
    return _STATE_ELEMENT_BYTES[dtype]


def _mamba_sizes(config: Config) -> tuple[int, int, int]:
    """Reads the size of the state, the width of the convolution, and the inner width."""
    state = config.count("ssm_state_size", "mamba_d_state", "mamba_state_dim", default=16)
    inner = config.count("mamba_expand", "expand", default=2) * config.width
    return state, config.count("conv_kernel", "mamba_d_conv", default=4), inner


class Mamba1(Recurrent, frozen=True):
    """The Mamba layer of Jamba."""

    title = "Mamba-1"

    @classmethod
    def read(cls, config: Config) -> Self:
        width, (state, kernel, inner) = config.width, _mamba_sizes(config)
        rank = math.ceil(width / 16) if config.get("mamba_dt_rank") in (None, "auto") else config.count("mamba_dt_rank")
        projections = (
            Matrix("in_proj", 2 * width * inner),
            Matrix("x_proj", inner * (rank + 2 * state)),
            Matrix("dt_proj", inner * rank),
            Matrix("out_proj", inner * width),
            Matrix("conv1d", kernel * inner, "unquantized"),
        )
        convolution = config.count("conv_state_size", default=inner * (kernel - 1))
        return cls(inner, state, inner * state, _state_element_bytes(config), convolution, projections)


class Mamba2(Recurrent, frozen=True):
    """The Mamba layer of Nemotron-H, Bamba and Granite."""

    title = "Mamba-2"

    groups: int = 1
    group_elements: int = 0
    """Each group's part of the convolution elements."""

    @classmethod
    def read(cls, config: Config) -> Self:
        width, (state, kernel, inner) = config.width, _mamba_sizes(config)
        heads = config.count("mamba_num_heads", "mamba_n_heads")
        if config.get("mamba_head_dim", "mamba_d_head") not in (None, "auto"):
            inner = heads * config.count("mamba_head_dim", "mamba_d_head")
        groups = config.count("n_groups", "mamba_n_groups", "mamba_num_groups", default=1)
        convolved = inner + 2 * groups * state
        projections = (
            Matrix("in_proj", width * (inner + convolved + heads)),
            Matrix("out_proj", inner * width),
            Matrix("conv1d", kernel * convolved, "unquantized"),
        )
        convolution = config.count("conv_state_size", default=convolved * (kernel - 1))
        sizes = heads, state, inner * state, _state_element_bytes(config), convolution
        return cls(*sizes, projections, groups, 2 * state * (kernel - 1))

    def state_bytes(self, tp: int) -> int:
        """Every GPU needs a group, so with fewer groups than GPUs they are copied."""
        return super().state_bytes(tp) + 2 * max(tp - self.groups, 0) * self.group_elements


class DeltaNet(Recurrent, frozen=True):
    """The gated delta net of Qwen3-Next and Qwen3.5."""

    title = "gated delta net"
    block_multiple = 64

    @classmethod
    def read(cls, config: Config) -> Self:
        key_heads, key_size = config.count("linear_num_key_heads"), config.count("linear_key_head_dim")
        value_heads, kernel = config.count("linear_num_value_heads"), config.count("linear_conv_kernel_dim", default=4)
        width, values = config.width, value_heads * config.count("linear_value_head_dim")
        convolved = 2 * key_heads * key_size + values
        projections = (
            Matrix("in_proj_qkv", width * convolved),
            Matrix("in_proj_z", width * values),
            Matrix("in_proj_ba", width * 2 * value_heads),
            Matrix("out_proj", values * width),
            Matrix("conv1d", kernel * convolved, "unquantized"),
        )
        state = key_size, values * key_size, _state_element_bytes(config), convolved * (kernel - 1)
        return cls(key_heads, *state, projections)

    @property
    def module_names(self) -> tuple[str, ...]:
        return ("linear_attn",)


class KimiDelta(Recurrent, frozen=True):
    """Kimi delta attention (KDA)."""

    title = "KDA"
    block_multiple = 64

    @classmethod
    def read(cls, config: Config) -> Self:
        section = config.section("linear_attn_config")
        heads = section.count("num_heads", default=config.count("linear_num_heads", default=0) or None)
        size = section.count("head_dim", default=config.count("linear_head_dim", default=0) or None)
        kernel = section.count("short_conv_kernel_size", default=config.count("linear_conv_kernel_dim", default=4))
        width, inner = config.width, heads * size
        low_rank = size * (width + inner)
        projections = (
            *(Matrix(name, width * inner) for name in ("q_proj", "k_proj", "v_proj", "o_proj")),
            Matrix("g_proj", width * inner if section.flag("use_full_rank_gate") else low_rank),
            Matrix("f_b_proj", low_rank),
            Matrix("b_proj", width * heads),
            Matrix("conv1d", kernel * 3 * inner, "unquantized"),
        )
        return cls(heads, size, inner * size, 4, 3 * inner * (kernel - 1), projections)

    @property
    def module_names(self) -> tuple[str, ...]:
        return ("self_attn",)


class Lightning(Recurrent, frozen=True):
    """The lightning attention of MiniMax-M1."""

    title = "lightning attention"

    @classmethod
    def read(cls, config: Config) -> Self:
        heads = read_heads(config)
        size = config.count("head_dim", default=max(config.width // heads, 1))
        unit = config.width * heads * size
        projections = Matrix("qkv_proj", 3 * unit), Matrix("output_gate", unit), Matrix("out_proj", unit)
        return cls(heads, size, heads * size**2, projections=projections)

    @property
    def module_names(self) -> tuple[str, ...]:
        return ("self_attn",)
