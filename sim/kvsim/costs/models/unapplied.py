"""Keys that change a model's geometry. One that a file sets and no layer used must not pass in silence."""

from collections.abc import Callable

from kvsim.costs.models.config import Config, is_set
from kvsim_base.errors import brief
from kvsim_base.keys import squash


def _matcher(keys: str) -> Callable[[str], bool]:
    """Matches a key however it is spelled. A star stands for any text."""
    patterns = [[squash(part) for part in key.split("*")] for key in keys.split()]
    plain = {parts[0] for parts in patterns if len(parts) == 1}
    ends = [(parts[0], parts[1]) for parts in patterns if len(parts) == 2]
    return lambda key: key in plain or any(key.startswith(a) and key[len(a) :].endswith(b) for a, b in ends)


_CHANGE_THE_CACHE = _matcher("""
    layer_types layers_block_type hybrid_override_pattern hybrid_layer_pattern attn_type_list full_attention_interval
    attn_layer_* linear_attn_config block_configs per_layer_config num_kv_shared_layers
    cross_attention_layers sliding_window* max_window_layers attention_chunk_size no_rope_layer* compress_ratios
    compress_rate* kv_lora_rank v_head_dim global_head_dim num_global_key_value_heads swa_* index_* indexer_types
    sparse_attention_config dsa_config linear_* mamba_* ssm_* multi_query* kv_channels kv_cache_scheme
    kv_cache_quant_algo num_key_value_heads_per_layer interleaved_sliding_window full_attn_idxs use_cla
""")
_CHANGE_THE_WEIGHTS = _matcher("""
    moe_latent_size routed_expert_hidden_size mlp_layer_types moe_layer_freq first_k_dense_replace
    interleave_moe_layer_step intermediate_size_mlp dense_intermediate_size enable_moe_block num_experts_per_tok*
    top_k_experts num_shared_experts n_shared_experts share_expert_dim moe_intermediate_size expert_dtype
    moe_quant_algo quant_method quant_algo quantization num_attention_heads_per_layer attn_output_gate
    mla_use_output_gate gating attention_k_eq_v o_lora_rank hc_mult use_double_wide_mlp hidden_size_per_layer_input
    padded_vocab_size
""")
# These match the lists above by their first word alone. The types of states count only where vLLM reads them.
_CHANGE_NOTHING = _matcher("""
    *_bias *_act mamba_chunk_size mamba_dt_m* mamba_dt_limit mamba_dt_init_floor mamba_norm_before_gate
    mamba_rms_norm mamba_ssm_dtype mamba_ssm_cache_dtype indexer_rope_interleave index_share_for_mtp_iteration
    swa_rope_theta linear_attn_*_factor
""")
# Names for one size. The first that is set is the one that layers use.
_SYNONYMS = [
    ("head_dim", "attention_head_dim", "kv_channels"),
    ("num_key_value_heads", "num_kv_heads", "n_head_kv", "kv_n_heads", "num_attention_groups"),
    ("sliding_window", "sliding_window_size"),
]


def check_all_applied(config: Config) -> None:
    """Refuses the file if such a key bears on the cache, and warns if it bears only on weights and FLOPs."""
    for names in _SYNONYMS:
        stated = [key for key in names if is_set(config.peek(key))]
        if overruled := [key for key in stated if str(config.peek(key)) != str(config.peek(stated[0]))]:
            config.warn(f"{overruled[0]} is not applied, as {stated[0]} gives another size")
    for key in config.unused():
        if _CHANGE_NOTHING(squash(key)):
            continue
        if _CHANGE_THE_CACHE(squash(key)):
            raise config.error(
                f"{brief(key)} bears on the KV cache, and kvsim cannot apply it to this model; "
                "remove the key to simulate the model without it"
            )
        if _CHANGE_THE_WEIGHTS(squash(key)):
            config.warn(f"{brief(key)} is not applied, so the weights and FLOPs may be wrong")
