"""Reads a model's geometry from a Hugging Face `config.json`, or from a preset in the same terms."""

import json
import math
import os
from pathlib import Path
from typing import Any

from kvsim.costs.hub_ids import preset_of
from kvsim.costs.model import Attention, Mamba, Model
from kvsim_base.errors import InputError, brief, unknown
from kvsim_base.json_files import read_object
from kvsim_base.keys import squash
from kvsim_base.options import integer, number
from kvsim_base.sources import open_source

# What these families leave out of their files when it has its default value.
_GEMMA = {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "sliding_window": 4096}
_FAMILY_DEFAULTS: dict[str, dict[str, Any]] = {
    "gemma2": {**_GEMMA, "vocab_size": 256_000, "sliding_window_pattern": 2, "tie_word_embeddings": True},
    "gemma3": {**_GEMMA, "vocab_size": 262_208, "sliding_window_pattern": 6, "tie_word_embeddings": True},
    "gpt_oss": {"sliding_window_pattern": 2},
    "gemma": {"tie_word_embeddings": True},
    "opt": {"tie_word_embeddings": True},
    "gpt2": {"tie_word_embeddings": True},
    "bloom": {"tie_word_embeddings": True},
    "jamba": {"attn_layer_period": 8, "attn_layer_offset": 4, "expert_layer_period": 2, "expert_layer_offset": 1},
}
_FAMILY_LENGTHS = {"gemma2": 8192, "gemma3": 131_072}
_LENGTH_KEYS = "max_position_embeddings", "n_positions", "seq_length", "max_seq_len", "max_sequence_length"
_ROPES_ALREADY_SCALED = "yarn", "deepseek_yarn", "deepseek_llama_scaling", "llama3", "longrope", "su"
_UNGATED = {"opt", "nemotron_h", "nemotron", "gpt2", "gpt_neox", "gptj", "gpt_bigcode", "starcoder2", "falcon", "phi"}
_UNGATED |= {"bloom", "mpt"}
_LAYER_KINDS = {
    **dict.fromkeys(["full_attention", "attention", "*"], "full"),
    **dict.fromkeys(["sliding_attention"], "sliding"),
    **dict.fromkeys(["mamba", "M"], "mamba"),
    **dict.fromkeys(["mlp", "-"], "mlp"),
    **dict.fromkeys(["moe", "E"], "moe"),
}


def presets() -> dict[str, dict[str, Any]]:
    text = (Path(__file__).parent / "presets" / "models.json").read_text()
    return dict(json.loads(text))


def load_model(wanted: object) -> Model:
    """Loads a preset by its name or its Hugging Face id, a `config.json`, or the folder that holds one."""
    if isinstance(wanted, Model):
        return wanted
    name = str(wanted).strip()
    known = presets()
    if name.lower() in known:
        return model_from_fields(name.lower(), known[name.lower()])
    if not os.path.exists(os.path.expanduser(name)) and not name.endswith(".json"):
        if preset := preset_of(name):
            return load_model(preset)
        if "/" in name:
            raise InputError(f"the model {brief(name, 120)} is no preset and no path here; pass --model config.json")
        raise unknown("model", name, known, "the path of a config.json")
    path = Path(name, "config.json") if Path(name).expanduser().is_dir() else Path(name)
    return model_from_fields(name, read_object(open_source(path)))


class _Config:
    """The language model's fields, under whichever of their names they come."""

    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        self.name = name
        self._fields = _squashed(fields)
        for section in ("text_config", "llm_config", "language_config"):
            if isinstance(inner := self.get(section), dict):
                self._fields |= _squashed(inner)
        self.family = str(self.get("model_type")).removesuffix("_text")
        self._fields = _squashed(_FAMILY_DEFAULTS.get(self.family, {})) | self._fields

    def get(self, *keys: str) -> Any:
        return next((value for key in keys if (value := self._fields.get(squash(key))) is not None), None)

    def count(self, *keys: str, default: int | None = None, most: int = 10**8) -> int:
        """A size. One with a default may be 0."""
        value = self.get(*keys)
        if value is None:
            if default is None:
                raise self.error(f"{keys[0]} is missing; pass the config.json of a decoder-only language model")
            return default
        try:
            return int(integer(0 if default == 0 else 1, most)(value))
        except ValueError as error:
            raise self.error(f"{keys[0]} is {brief(value)}: {error}") from None

    def flag(self, key: str, default: bool = False) -> bool:
        return default if self.get(key) is None else str(self.get(key)).lower() in ("true", "1")

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.name}: {cause}")


def _squashed(fields: dict[str, Any]) -> dict[str, Any]:
    return {squash(key): value for key, value in fields.items()}


def model_from_fields(name: str, fields: dict[str, Any]) -> Model:
    config = _Config(name, fields)
    width = config.count("hidden_size", "n_embd", "d_model")
    if config.flag("is_encoder_decoder"):
        raise config.error("is an encoder-decoder model; only decoder-only models have a prefix cache like this")
    window = config.count("sliding_window", default=0) if config.flag("use_sliding_window", True) else 0
    kinds = _layer_kinds(config, window)
    if not {"full", "sliding"} & set(kinds):
        raise config.error("has no attention layers, so there is no paged KV cache to simulate")
    experts = config.count("num_experts", "num_local_experts", "n_routed_experts", default=0)
    if config.family != "nemotron_h":  # there each layer is one thing alone; elsewhere each has an MLP too
        kinds += ["moe" if experts > 1 and _has_experts(config, index) else "mlp" for index in range(len(kinds))]
    mlp_weights, expert_weights = _mlp_weights(config, width, experts, kinds.count("mlp"), kinds.count("moe"))
    bytes_per_weight, bytes_per_expert_weight = _weight_bytes(config)
    return Model(
        name=config.name,
        hidden_size=width,
        vocabulary=config.count("vocab_size"),
        tied_embeddings=config.flag("tie_word_embeddings"),
        attention=_mla(config, width) if config.get("kv_lora_rank") else _gqa(config, width),
        full_layers=kinds.count("full"),
        sliding_layers=kinds.count("sliding"),
        window_tokens=window if "sliding" in kinds else 0,
        mamba=_mamba(config, width) if "mamba" in kinds else Mamba(),
        mamba_layers=kinds.count("mamba"),
        mlp_layers=kinds.count("mlp") + kinds.count("moe"),
        mlp_weights=mlp_weights,
        expert_weights=expert_weights,
        experts=experts if expert_weights else 0,
        active_experts=config.count("num_experts_per_tok", "experts_per_token", most=experts) if expert_weights else 0,
        bytes_per_weight=bytes_per_weight,
        bytes_per_expert_weight=bytes_per_expert_weight,
        max_model_len=_max_model_len(config),
    )


def _max_model_len(config: _Config) -> int | None:
    """Derives the longest sequence as vLLM does."""
    stated = [length for key in _LENGTH_KEYS if (length := config.count(key, default=0, most=10**12))]
    length = config.count("model_max_length", default=0, most=10**40) or min(stated, default=0)
    rope = config.get("rope_scaling", "rope_parameters")
    if not length or config.family == "gemma3" or not isinstance(rope, dict):
        return length or _FAMILY_LENGTHS.get(config.family)
    kind = rope.get("rope_type", rope.get("type"))
    if kind in ("longrope", "su"):
        return config.count("original_max_position_embeddings", default=0) or length
    try:
        return length if kind in _ROPES_ALREADY_SCALED else int(length * number(0)(rope.get("factor") or 1))
    except ValueError as error:
        raise config.error(f"the RoPE factor is {brief(rope['factor'])}: {error}") from None


def _layer_kinds(config: _Config, window: int) -> list[str]:
    if listed := config.get("layer_types", "layers_block_type", "hybrid_override_pattern"):
        if not isinstance(listed, list | str):
            raise config.error(f"layer_types is {brief(listed)}: expected a list")
        if strange := [kind for kind in listed if str(kind) not in _LAYER_KINDS]:
            raise config.error(f"layers of type {brief(strange[0])} are not modelled; known: {', '.join(_LAYER_KINDS)}")
        return [kind if (kind := _LAYER_KINDS[name]) != "sliding" or window else "full" for name in listed]
    layers = range(config.count("num_hidden_layers", "n_layer", "n_layers", "num_layers", most=10_000))
    if period := config.count("attn_layer_period", default=0):
        offset = config.count("attn_layer_offset", default=0)
        return ["full" if index % period == offset else "mamba" for index in layers]
    if isinstance(indices := config.get("attn_layer_indices"), list):
        return ["full" if index in indices else "mamba" for index in layers]
    if config.get("mamba_d_state", "ssm_state_size", "state_size", "linear_key_head_dim", "attention_chunk_size"):
        raise config.error("has recurrent or chunked layers but does not say which; list them under layer_types")
    if period := config.count("sliding_window_pattern", default=0):
        return ["sliding" if window and (index + 1) % period else "full" for index in layers]
    first_sliding = config.count("max_window_layers", default=0)
    return ["sliding" if window and index >= first_sliding else "full" for index in layers]


def _has_experts(config: _Config, layer: int) -> bool:
    if period := config.count("expert_layer_period", default=0):
        return layer % period == config.count("expert_layer_offset", default=0)
    if isinstance(dense_layers := config.get("mlp_only_layers"), list) and layer in dense_layers:
        return False
    sparse = (layer + 1) % config.count("decoder_sparse_step", default=1) == 0
    return sparse and layer >= config.count("first_k_dense_replace", default=0)


def _gqa(config: _Config, width: int) -> Attention:
    heads = config.count("num_attention_heads", "n_head", "n_heads")
    single = config.flag("multi_query") and not config.flag("new_decoder_architecture")
    kv_heads = 1 if single else config.count("num_key_value_heads", "num_kv_heads", default=heads, most=heads)
    size = config.count("attention_head_dim", "head_dim", default=max(width // heads, 1))
    weights = 2 * width * size * (heads + kv_heads)
    return Attention(heads, kv_heads, size, 2 * kv_heads * size, weights, flops_per_pair=4 * heads * size)


def _mla(config: _Config, width: int) -> Attention:
    heads, rank = config.count("num_attention_heads"), config.count("kv_lora_rank")
    plain, rotary, value = (config.count(key) for key in ("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"))
    query_rank = config.count("q_lora_rank", default=0)
    queries = heads * (plain + rotary)
    weights = query_rank * (width + queries) if query_rank else width * queries
    weights += width * (rank + rotary) + rank * heads * (plain + value) + heads * value * width
    return Attention(heads, 0, plain + rotary, rank + rotary, weights, 2 * heads * (plain + rotary + value))


def _mamba(config: _Config, width: int) -> Mamba:
    state = config.count("ssm_state_size", "mamba_d_state", default=16)
    kernel = config.count("conv_kernel", "mamba_d_conv", default=4)
    if heads := config.count("mamba_num_heads", "mamba_n_heads", default=0):  # Mamba-2
        inner = heads * config.count("mamba_head_dim", "mamba_d_head")
        convolved = inner + 2 * config.count("n_groups", "mamba_n_groups", default=1) * state
        weights = width * (2 * inner + convolved + heads) + kernel * convolved
    else:
        convolved = inner = config.count("mamba_expand", default=2) * width
        rank = math.ceil(width / 16) if config.get("mamba_dt_rank") in (None, "auto") else config.count("mamba_dt_rank")
        weights = 3 * width * inner + 2 * inner * (rank + state) + kernel * inner
    return Mamba(state, inner * state, config.count("conv_state_size", default=convolved * (kernel - 1)), weights)


def _mlp_weights(config: _Config, width: int, experts: int, dense_layers: int, moe_layers: int) -> tuple[int, int]:
    """The weights that all tokens use, and those of the routed experts."""
    ungated = config.family in _UNGATED or config.get("ffn_dim") is not None
    per_unit = (2 if ungated else 3) * width
    inner_keys = ("intermediate_size", "ffn_dim", "n_inner", "ffn_hidden_size")
    dense = dense_layers and per_unit * config.count(*inner_keys, default=4 * width if ungated else None)
    if not moe_layers:
        return dense_layers * dense, 0
    expert = config.count("moe_intermediate_size", *inner_keys)
    shared_keys = ("shared_expert_intermediate_size", "moe_shared_expert_intermediate_size", "shared_intermediate_size")
    shared = config.count(*shared_keys, default=0) or expert * config.count("n_shared_experts", default=0)
    return dense_layers * dense + moe_layers * (
        per_unit * shared + width * experts
    ), moe_layers * per_unit * expert * experts


def _weight_bytes(config: _Config) -> tuple[float, float]:
    """Of an ordinary weight and of an expert's. Quantisation in a config.json describes weights, never KV."""
    quantization = config.get("quantization_config")
    if not isinstance(quantization, dict):
        return 2, 2
    method = quantization.get("quant_method")
    if method == "mxfp4":
        return 2, 4.25 / 8
    bits = 8 if method in ("fp8", "fbgemm_fp8") else quantization.get("bits")
    return (bits / 8, bits / 8) if bits in (2, 3, 4, 8) else (2, 2)
