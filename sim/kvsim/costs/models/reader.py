"""Makes a Model of the fields of a `config.json`."""

from collections import Counter
from typing import Any

from kvsim.costs.model import Model
from kvsim.costs.models.config import Config
from kvsim.costs.models.families import FAMILIES
from kvsim.costs.models.latent import Compressed
from kvsim.costs.models.length import max_model_len
from kvsim.costs.models.quantization import read_scheme
from kvsim.costs.models.stack import read_stack
from kvsim.costs.models.unapplied import check_all_applied
from kvsim.costs.models.weights import add_up
from kvsim_base.errors import brief
from kvsim_base.notes import Note


def model_from_fields(name: str, fields: dict[str, Any], quantization: dict[str, Any] | None = None) -> Model:
    """Reads a model, with the fields of its `hf_quant_config.json` if it has one."""
    config = Config(name, fields)
    if config.flag("is_encoder_decoder"):
        raise config.error("is an encoder-decoder model; only decoder-only models have a prefix cache like this")
    stack, scheme = read_stack(config), read_scheme(config, quantization)
    layers = Counter(layer for parts in stack for layer in parts)
    if not any(kept.bytes_per_token for layer in layers for kept in layer.cached(1, "bf16")):
        raise config.error("has no attention layers, so there is no paged KV cache to simulate")
    vocabulary = config.count("vocab_size", "padded_vocab_size")
    check_all_applied(config)
    _note_family(config)
    default_kv_dtype = "fp8" if scheme.fp8_kv else "bf16"
    return Model(
        name=name,
        hidden_size=config.width,
        vocabulary=config.count("padded_vocab_size", default=vocabulary),
        tied_embeddings=config.flag("tie_word_embeddings"),
        layers=tuple(layers.items()),
        weights=add_up(stack, scheme),
        bytes_per_head_weight=scheme.head_precision().bits / 8,
        default_kv_dtype="fp8_ds_mla" if any(isinstance(layer, Compressed) for layer in layers) else default_kv_dtype,
        fp8_kv_on_blackwell=config.family.fp8_kv_on_blackwell,
        max_model_len=max_model_len(config),
        quantization=scheme.method,
        has_towers=bool(config.get("vision_config", "audio_config")),
        notes=tuple(dict.fromkeys(config.notes)),
        config=fields,
        quantization_file=quantization,
    )


def _note_family(config: Config) -> None:
    if config.model_type not in FAMILIES:
        stated = f"model_type {brief(config.model_type)} is unknown" if config.model_type else "model_type is missing"
        config.warn(f"{stated}, so whatever its keys do not say is taken to be as in Llama; see `kvsim model`")
    if not config.family.served_by_vllm:
        config.notes.append(
            Note(f"vLLM 0.35 does not serve {config.model_type} models, so {config.name} is a what-if.")
        )
