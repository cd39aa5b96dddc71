import json

import numpy as np
import pytest

import kvsim
from kvsim.costs.hf_config import load_model, presets

# KV bytes a token, weights that a token passes, FLOPs of 2,048 tokens, billions of weights: derived from the shapes.
VALUES = {
    "opt-125m": (36_864, 84_934_656, 425_239_511_040, 0.12),
    "llama-3.1-8b": (131_072, 6_979_321_856, 29_687_350_820_864, 8.03),
    "llama-3.1-70b": (327_680, 68_451_041_280, 285_875_707_576_320, 70.55),
    "qwen3-8b": (147_456, 6_945_767_424, 29_687_417_929_728, 8.19),
    "qwen3-32b": (262_144, 31_205_621_760, 132_218_420_723_712, 32.76),
    "qwen3-30b-a3b": (98_304, 2_730_491_904, 12_834_167_586_816, 30.53),
    "deepseek-v3": (70_272, 35_697_917_952, 156_703_509_184_512, 671.03),
    "gemma-3-27b": (507_904, 25_598_361_600, 106_535_120_273_408, 27.01),
    "gpt-oss-120b": (73_728, 4_551_966_720, 19_338_545_332_224, 116.79),
    "jamba-1.5-mini": (16_384, 11_568_807_936, 47_568_440_524_800, 51.57),
    "nemotron-h-8b": (16_384, 7_026_442_240, 29_227_051_122_688, 8.10),
}


def figures(model):
    return (
        model.kv_bytes_per_token(),
        model.active_weights,
        model.prefill_flops(2048),
        round(model.total_weights / 1e9, 2),
    )


def from_config(tmp_path, config, encoding="utf-8"):
    (tmp_path / "config.json").write_text(json.dumps(config, indent=2), encoding)
    return load_model(tmp_path / "config.json")


@pytest.mark.parametrize("name", VALUES)
def test_presets(name):
    assert figures(load_model(name)) == VALUES[name]


def test_state_bytes():
    assert load_model("jamba-1.5-mini").state_bytes == 8_716_288
    assert load_model("nemotron-h-8b").state_bytes == 102_137_856
    assert load_model("nemotron-h-8b").state_bytes_at_16_bits == 51_806_208


def test_parallelism_and_element_size():
    assert load_model("qwen3-30b-a3b").kv_bytes_per_token(tp=8) == 8 * 24_576
    assert load_model("llama-3.1-70b").kv_bytes_per_token(tp=4, kv_dtype="fp8") == 327_680 // 2
    assert load_model("deepseek-v3").kv_bytes_per_token(tp=8) == 8 * 70_272
    assert load_model("deepseek-v3").kv_bytes_per_token(kv_dtype="fp8_ds_mla") == 61 * 656


@pytest.mark.parametrize("name", ["llama-3.1-70b", "gemma-3-27b"])
def test_totals_are_exact_beyond_64_bits(name):
    model, lengths = load_model(name), [0, 1, 1023, 1024, 1025, *[19_999_999] * 50_000]
    assert model.total_flops(np.array(lengths)) == sum(map(model.prefill_flops, lengths)) > 2**64


def test_a_multimodal_config_with_defaults_left_out(tmp_path):
    text = {key: value for key, value in presets()["gemma-3-27b"].items() if key != "vocab_size"}
    config = {"model_type": "gemma3", "text_config": text, "vision_config": {"hidden_size": 1152}}
    assert figures(from_config(tmp_path, config)) == VALUES["gemma-3-27b"]


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("deepseek-v3", {"num_key_value_heads": 128, "num_nextn_predict_layers": 1}),
        ("qwen3-8b", {"sliding_window": 4096, "use_sliding_window": False}),
        ("qwen3-30b-a3b", {"intermediate_size": 6144, "mlp_only_layers": [], "sliding_window": None}),
        ("gpt-oss-120b", {"layer_types": ["sliding_attention", "full_attention"] * 18}),
        ("nemotron-h-8b", {"time_step_limit": [0, float("inf")], "head_dim": None, "attention_head_dim": 128}),
        ("jamba-1.5-mini", {"mamba_dt_rank": "auto"}),
    ],
)
def test_fields_that_mislead(tmp_path, name, more):
    assert figures(from_config(tmp_path, presets()[name] | more)) == VALUES[name]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_as_people_save_it(tmp_path, encoding):
    config = {key.upper(): str(value) for key, value in presets()["llama-3.1-8b"].items()}
    assert figures(from_config(tmp_path, config, encoding)) == VALUES["llama-3.1-8b"]


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"num_hidden_layers": -2}, "num_hidden_layers is -2"),
        ({"head_dim": float("nan")}, "is nan"),
        ({"layer_types": ["conv"] * 32}, "'conv' are not modelled"),
        ({"mamba_d_state": 16}, "'mamba_d_state' bears on the KV cache"),
    ],
)
def test_bad_configs(tmp_path, more, cause):
    with pytest.raises(kvsim.InputError, match=f"config.json.*{cause}"):
        from_config(tmp_path, presets()["llama-3.1-8b"] | more)
