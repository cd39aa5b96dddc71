"""Models as vLLM's cache sees them: the kind and the shape of each layer. No weights are read."""

import json
from dataclasses import dataclass, field
from types import SimpleNamespace

import torch
from vllm.model_executor.models import ModelRegistry
from vllm.platforms.interface import Platform
from vllm.v1.attention.backend import MultipleOf
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager, MambaManager, SlidingWindowManager
from vllm.v1.kv_cache_interface import AttentionSpec, MambaSpec

_ANY_MODEL = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "num_hidden_layers": 1}
_QWEN = {
    "architectures": ["Qwen3NextForCausalLM"],
    "model_type": "qwen3_next",
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
}
_NEMOTRON = {
    "architectures": ["NemotronHForCausalLM"],
    "model_type": "nemotron_h",
    "mamba_num_heads": 128,
    "mamba_head_dim": 64,
    "n_groups": 8,
    "ssm_state_size": 128,
    "conv_kernel": 4,
}


@dataclass
class Model:
    layers: str  # a letter for each layer with a cache: Full attention, Window or Mamba
    kv_heads: int
    head_size: int
    window: int = 0
    config: dict = field(default_factory=_ANY_MODEL.copy)  # only the shape of a Mamba state is taken from it

    def write_config(self, folder, max_model_len):
        heads = {"num_key_value_heads": self.kv_heads, "head_dim": self.head_size}
        (folder / "config.json").write_text(
            json.dumps(self.config | heads | {"max_position_embeddings": max_model_len})
        )

    def layer_configs(self, config, prefill_checkpoint):
        """What a GPU worker reports of its layers."""
        kinds = {"M": _mamba_layer(config, prefill_checkpoint)} if "M" in self.layers else {}
        spec = AttentionSpec(
            block_size=config.cache_config.block_size,
            num_kv_heads=self.kv_heads,
            head_size=self.head_size,
            dtype=torch.bfloat16,
        )
        kinds["F"] = FullAttentionManager.layer_config(spec)
        if self.window:
            kinds["W"] = SlidingWindowManager.layer_config(spec, sliding_window=self.window)
        return {f"layers.{number}": kinds[kind] for number, kind in enumerate(self.layers)}


def _mamba_layer(config, prefill_checkpoint):
    """Also has vLLM raise the block size until a state fits in a page, as it would for a CUDA backend."""
    backend = SimpleNamespace(
        customize_spec=lambda spec: spec, get_supported_kernel_block_sizes=lambda: [MultipleOf(16)]
    )
    Platform._align_hybrid_block_size(config, backend)
    cache, model = config.cache_config, config.model_config
    model_class, _ = ModelRegistry.resolve_model_cls(model.architecture, model_config=model)
    return MambaManager.layer_config(
        MambaSpec(
            block_size=cache.mamba_block_size,
            page_size_padded=cache.mamba_page_size_padded,
            shapes=tuple(model_class.get_mamba_state_shape_from_config(config)),
            dtypes=model_class.get_mamba_state_dtype_from_config(config),
        ),
        enable_prefix_caching=True,
        num_speculative_blocks=config.num_speculative_tokens,
        num_prefill_checkpoint_blocks=int(prefill_checkpoint),
        prefill_checkpoint_alignment=cache.block_size if prefill_checkpoint else None,
    )


MODELS = {
    "llama-3.1-8b": Model("F" * 32, 8, 128),
    "gpt-oss-120b": Model("WF" * 18, 8, 64, window=128),
    "gemma-3-27b": Model(("WWWWWF" * 11)[:62], 16, 128, window=1024),
    "qwen3-next-80b": Model("MMMF" * 12, 2, 256, config=_QWEN),
    "nemotron-h-8b": Model(("MMMMFM" * 4) + "MMMM", 8, 128, config=_NEMOTRON),
}
