"""Published `config.json` files, against figures that were derived without kvsim."""

import json

import pytest

from helpers import DATA, needs_data
from kvsim.costs.hf_config import load_model, model_from_fields

pytestmark = needs_data
MODELS = DATA / "models"
EXPECTED = json.loads((MODELS / "expected.json").read_text()) if MODELS.is_dir() else {}
EXACT = (
    "kv_bytes_per_token window_layers window_tokens window_bytes_per_token state_bytes default_kv_dtype max_model_len"
)
TOLERANCES = {"total_params": 0.001, "active_params": 0.001, "weight_bytes": 0.005}
PRESETS = {
    "qwen3-next-80b": "Qwen--Qwen3-Next-80B-A3B",
    "qwen3.5-27b": "Qwen--Qwen3.5-27B",
    "qwen3.5-35b-a3b": "Qwen--Qwen3.5-35B-A3B",
    "qwen3-235b-a22b": "nvidia--Qwen3-235B-A22B-NVFP4",
    "deepseek-v3.2": "deepseek-ai--DeepSeek-V3.2",
    "deepseek-v4-flash": "deepseek-ai--DeepSeek-V4-Flash",
    "kimi-k2.5": "moonshotai--Kimi-K2.5",
    "glm-5": "zai-org--GLM-5",
    "minimax-m2.5": "MiniMaxAI--MiniMax-M2.5",
    "llama-4-maverick": "meta-llama--Llama-4-Maverick-17B-128E-Instruct",
    "gemma-4-26b-a4b": "google--gemma-4-26B-A4B",
    "nemotron-3-nano": "nvidia--NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
}


@pytest.mark.parametrize("folder", EXPECTED)
def test_a_published_model(kvsim_cli, folder):
    got = json.loads(kvsim_cli("model", MODELS / folder, "--format", "json").out)
    assert set(got) >= set(EXPECTED[folder])
    expected = {key: value for key, value in EXPECTED[folder].items() if value is not None}
    for key in expected.keys() & EXACT.split():
        assert got[key] == expected[key], key
    for key in expected.keys() & TOLERANCES:
        assert got[key] == pytest.approx(expected[key], rel=TOLERANCES[key]), key
    assert got["note"] is None or "note" in expected


@pytest.mark.parametrize(("preset", "folder"), PRESETS.items())
def test_a_preset_is_its_published_model(preset, folder):
    ours, theirs = load_model(preset), load_model(MODELS / folder / "config.json")
    assert (ours.layers, ours.max_model_len) == (theirs.layers, theirs.max_model_len)
    assert ours.total_weights == theirs.total_weights
    assert ours.weight_bytes == theirs.weight_bytes or "NVFP4" in folder


@pytest.mark.parametrize(
    ("folder", "flops", "read_bytes"),
    [
        ("deepseek-ai--DeepSeek-V3.2", 4_036_461_217_185_792, 407_764_992),
        ("MiniMaxAI--MiniMax-M3", 1_745_857_145_733_120, 918_552_576),
    ],
)
def test_sparse_attention_at_32k_tokens(folder, flops, read_bytes):
    model = load_model(MODELS / folder)
    assert model.prefill_flops(32_768) == flops
    assert sum(part.span.keys(32_768) * part.bytes_per_key for part in model.attended()) == read_bytes


def test_layers_that_borrow_kv():
    fields = json.loads((MODELS / "google--gemma-4-26B-A4B/config.json").read_text())
    fields["text_config"]["num_kv_shared_layers"] = 12
    kinds = model_from_fields("m", fields).cached_layers()
    assert [(kept.count, kept.count * kept.bytes_per_token) for kept in kinds] == [(15, 122_880), (3, 12_288)]
