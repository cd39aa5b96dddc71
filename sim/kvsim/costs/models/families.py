"""What a `model_type` implies and its `config.json` does not say."""

from typing import Any

import msgspec


class Family(msgspec.Struct, frozen=True):
    """The conventions of the models of one `model_type`."""

    defaults: dict[str, Any] = {}
    """The values of keys that a file leaves out."""
    nested_defaults: dict[str, Any] = {}
    """The same, for keys that only the `text_config` of a multimodal model leaves out."""
    idle_keys: tuple[str, ...] = ()
    """Keys that change other families' geometry, and mean nothing in this one."""
    gated_mlp: bool = True
    mlp_in_every_layer: bool = True
    """If not, the list of layers names the MLPs as layers of their own."""
    linear_attention: str = "delta_net"
    """The kind of layer that `linear_attention` stands for."""
    state_dtype_key: str = ""
    """The key from which vLLM takes the type of a recurrent state."""
    caches_latent: bool = True
    """If not, vLLM expands the latent of MLA into keys and values before it stores them."""
    rope_extends_context: bool = True
    fp8_kv_on_blackwell: bool = False
    served_by_vllm: bool = True


def _sizes(layers: int, width: int, heads: int, mlp: int, vocabulary: int) -> dict[str, Any]:
    keys = "num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size", "vocab_size"
    return dict(zip(keys, (layers, width, heads, mlp, vocabulary), strict=True))


def _each(model_types: str, family: Family) -> dict[str, Family]:
    return dict.fromkeys(model_types.split(), family)


_TIED = {"tie_word_embeddings": True}
_HEADS_OF_128 = {"head_dim": 128}
_QWEN = {"use_sliding_window": False, "max_window_layers": 28}
_QWEN_HYBRID = {"head_dim": 256, "full_attention_interval": 4, "attn_output_gate": True}
_MISTRAL = {"num_key_value_heads": 8, "max_position_embeddings": 131_072}
_GEMMA = {**_TIED, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "sliding_window": 4096}
_GEMMA_3 = {**_GEMMA, "vocab_size": 262_208, "sliding_window_pattern": 6, "max_position_embeddings": 131_072}
_GEMMA_4 = {**_GEMMA_3, "vocab_size": 262_144, "sliding_window": 512, "global_head_dim": 512}
_THREE_IN_FOUR_SLIDE = {"sliding_window": 4096, "sliding_window_pattern": 4}
_JAMBA = {"attn_layer_period": 8, "attn_layer_offset": 4, "expert_layer_period": 2, "expert_layer_offset": 1}
_DEEPSEEK = {"n_shared_experts": 1, "first_k_dense_replace": 3}

FAMILIES = {
    **_each("baichuan chatglm deepseek deepseek_v2 exaone granite granitemoe internlm2 internlm3 kimi_k2", Family()),
    **_each("mimo nemotron-nas olmo olmo2 olmoe phi3 stablelm", Family()),
    **_each("falcon gpt_bigcode", Family(_TIED | {"multi_query": True}, gated_mlp=False)),
    **_each("bloom gpt2 opt starcoder2", Family(_TIED, gated_mlp=False)),
    **_each("apertus gpt_neox gptj nemotron phi", Family(gated_mlp=False)),
    **_each("glm glm4 minimax_m2 minimax_m3 minimax_m3_vl seed_oss", Family(_HEADS_OF_128)),
    **_each("mixtral phimoe", Family(_MISTRAL)),
    **_each("mistral ministral", Family(_MISTRAL | {"sliding_window": 4096}, _sizes(32, 4096, 32, 14336, 32000))),
    **_each("qwen2 qwen2_moe qwen2_vl qwen2_5_vl qwen3_moe qwen3_vl_moe", Family(_QWEN)),
    **_each("qwen3 qwen3_vl", Family(_QWEN | _HEADS_OF_128)),
    **_each("qwen3_5 qwen3_5_moe", Family(_QWEN_HYBRID, state_dtype_key="mamba_ssm_dtype")),
    **_each("deepseek_v3 deepseek_v32", Family(_DEEPSEEK)),
    **_each("glm4_moe glm4_moe_lite glm4v_moe", Family(_DEEPSEEK | {"first_k_dense_replace": 1})),
    **_each("ernie4_5 ernie4_5_moe", Family(_TIED)),
    **_each("exaone4 olmo3", Family(_THREE_IN_FOUR_SLIDE)),
    **_each("bamba granitemoehybrid", Family(linear_attention="mamba")),
    **_each("mimo_v2 mimo_v2_flash", Family(idle_keys=("attention_chunk_size",))),
    **_each("minimax minimax_m1 minimax_text_01", Family(linear_attention="lightning", served_by_vllm=False)),
    **_each("step3p5 step3p7", Family(_HEADS_OF_128 | {"gating": True, "first_k_dense_replace": 3})),
    "cohere": Family(_TIED),
    "cohere2": Family(_TIED | _THREE_IN_FOUR_SLIDE),
    "dbrx": Family(served_by_vllm=False),
    "deepseek_v4": Family({"n_shared_experts": 1, "sliding_window": 128, "expert_dtype": "fp4"}),
    "gemma": Family(_TIED | {"head_dim": 256}, _sizes(28, 3072, 16, 24576, 256_000)),
    "gemma2": Family(_GEMMA | {"vocab_size": 256_000, "sliding_window_pattern": 2, "max_position_embeddings": 8192}),
    "gemma3": Family(_GEMMA_3, _sizes(26, 2304, 8, 9216, 262_208), rope_extends_context=False),
    "gemma4": Family(
        _GEMMA_4 | {"hidden_size_per_layer_input": 256, "enable_moe_block": False, "attention_k_eq_v": False}
    ),
    "glm_moe_dsa": Family(_DEEPSEEK, fp8_kv_on_blackwell=True),
    "gpt_oss": Family({"head_dim": 64, "sliding_window": 128, "sliding_window_pattern": 2}),
    "jamba": Family(_JAMBA, linear_attention="mamba"),
    "kimi_linear": Family(linear_attention="kda"),
    "laguna": Family(_HEADS_OF_128 | {"gating": True}),
    "llama": Family({}, _sizes(32, 4096, 32, 11008, 32000) | {"max_position_embeddings": 2048}),
    "llama4": Family(_HEADS_OF_128 | {"attention_chunk_size": 8192, "n_shared_experts": 1}),
    "minicpm": Family(_TIED),
    "minicpm3": Family(_TIED, caches_latent=False),
    "ministral3": Family(_HEADS_OF_128 | {"num_key_value_heads": 8}),
    "mistral4": Family({"n_shared_experts": 1}),
    "mllama": Family(served_by_vllm=False),
    "mpt": Family(_TIED, idle_keys=("sliding_window_size",), gated_mlp=False),
    "muse_glimmer": Family(_HEADS_OF_128 | {"attn_output_gate": True}),
    "nemotron_h": Family(
        {"mamba_ssm_cache_dtype": "float32"},
        gated_mlp=False,
        mlp_in_every_layer=False,
        linear_attention="mamba",
        state_dtype_key="mamba_ssm_cache_dtype",
    ),
    "qwen3_next": Family(_QWEN_HYBRID),
    "smollm3": Family(_TIED | {"use_sliding_window": False}, idle_keys=("no_rope_layers", "no_rope_layer_interval")),
}
