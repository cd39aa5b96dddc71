"""Kinds of layers, quantization and `kvsim model`, on cases that are worked out on paper."""

import json

import numpy as np
import pytest

import kvsim
from kvsim.costs.gpu import GPUS
from kvsim.costs.hf_config import load_model, model_from_fields, presets
from kvsim.costs.models.span import Span
from kvsim.costs.step import Batch
from kvsim.costs.timing import Timing

pytestmark = pytest.mark.one_build

SIZES = {"num_hidden_layers": 4, "hidden_size": 128, "num_attention_heads": 4, "intermediate_size": 256}
TINY = {"model_type": "llama", **SIZES, "vocab_size": 1000, "max_position_embeddings": 4096}
ATTENTION, MLP, HEAD = 4 * 4 * 128 * 128, 4 * 3 * 128 * 256, 128 * 1000  # the weights of all four layers, and one end


def kinds(model, *setup):
    return [(k.kind, k.count, k.bytes_per_token or k.state_bytes) for k in load_model(model).cached_layers(*setup)]


def summary(kvsim_cli, *words):
    return json.loads(kvsim_cli("model", *words, "--format", "json").out)


def test_what_layers_keep():
    assert kinds("qwen3-next-80b") == [("state", 36, 1_097_728), ("full", 12, 2048)]
    assert kinds("nemotron-h-8b") == [("state", 24, 4_255_744), ("full", 4, 4096)]
    assert kinds("llama-4-maverick") == [("chunked", 36, 4096), ("full", 12, 4096)]
    assert kinds("gemma-4-26b-a4b") == [("window", 25, 8192), ("full", 5, 4096)]
    assert kinds("deepseek-v4-flash") == [("window", 43, 584), ("full", 41, 3850.25 / 41)]


def test_what_tensor_parallelism_copies():
    assert kinds("gemma-4-26b-a4b", 8) == [("window", 25, 8192), ("full", 5, 4 * 4096)]  # 8 and 2 KV heads
    assert kinds("deepseek-v3.2", 8, "fp8") == [("full", 61, 8 * (576 + 132))]
    assert kinds("qwen3-next-80b", 8)[0] == kinds("qwen3-next-80b")[0]
    assert kinds("nemotron-h-8b", 16)[0][2] == 4_255_744 + 8 * 2 * 128 * 3 * 2  # 8 more groups


@pytest.mark.parametrize("span", [Span(), Span(5), Span(5, chunked=True), Span(stride=4), Span(3, 4)])
def test_pairs_are_the_sum_of_each_querys_keys(span):
    pairs = [sum(map(span.keys, range(1, tokens + 1))) for tokens in range(40)]
    assert list(map(span.pairs, range(40))) == pairs
    assert span.total_pairs(np.arange(40)) == sum(pairs)


def test_flops_of_long_prompts():
    assert Span(8192, chunked=True).pairs(32_768) == 134_234_112
    assert load_model("deepseek-v3.2").prefill_flops(32_768) == 4_036_461_217_185_792
    assert load_model("deepseek-v4-flash").prefill_flops(32_768) == 960_296_730_492_928


def tensors(**weights):
    return {"quant_method": "compressed-tensors", "config_groups": {"all": {"targets": ["Linear"], "weights": weights}}}


@pytest.mark.parametrize(
    ("scheme", "attention_bits", "mlp_bits"),
    [
        ({"quant_method": "fp8", "modules_to_not_convert": ["self_attn"]}, 16, 8),
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, 4.15625, 4.15625),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1, "dynamic": {"-:.*mlp.*": {}}}, 8, 16),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, 4.5, 4.5),
        ({"quant_method": "bitsandbytes", "load_in_8bit": True, "llm_int8_skip_modules": ["mlp"]}, 8, 16),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["model.layers.*.self_attn*"]}, 16, 4.5),
        (tensors(num_bits=4, type="int", group_size=32) | {"ignore": [r"re:.*mlp\..*_proj"]}, 4.5, 16),
        (tensors(num_bits=8, type="float") | {"ignore": ["vision_model.model.layers.0.self_attn"]}, 8, 8),
    ],
)
def test_weight_bytes(scheme, attention_bits, mlp_bits):
    model = model_from_fields("m", TINY | {"quantization_config": scheme})
    assert model.weight_bytes == (ATTENTION * attention_bits + MLP * mlp_bits) / 8 + 2 * 2 * HEAD
    assert (model.kv_bytes_per_token(), model.notes) == (4 * 2 * 128 * 2, ())


def test_auto_follows_the_checkpoint_and_the_gpu(kvsim_cli, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TINY))
    asked = {"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(asked))
    assert [load_model(tmp_path).kv_bytes_per_token(1, dtype) for dtype in ("auto", "bf16")] == [1024, 2048]
    for gpu, latent_bytes in (("h200", 1152), ("b200", 576)):
        pool = summary(kvsim_cli, "glm-5", "--gpu", gpu, "--tp", 16, "--block-size", 64)["pool"]
        assert pool["block_bytes"] == 64 * 16 * 78 * (latent_bytes + 132)


CACHE_KEYS = """dsa_config index_topk swa_head_dim linear_num_key_heads mamba_expand ssm_cfg no_rope_layers
attn_layer_offset num_global_key_value_heads kv_cache_quant_algo compress_rates indexer_types block_configs
per_layer_config multi_query_group_num"""


@pytest.mark.parametrize("key", CACHE_KEYS.split())
def test_a_key_that_would_change_the_cache_is_refused(key):
    with pytest.raises(kvsim.InputError, match=key):
        model_from_fields("m", TINY | {key: 2})


@pytest.mark.parametrize(
    ("more", "named"),
    [
        ({"moe_latent_size": 64}, "moe_latent_size"),
        ({"head_dim": 32, "kv_channels": 64}, "kv_channels"),
        ({"model_type": "novel"}, "novel"),
        ({"quantization_config": {"quant_method": "hqq"}}, "hqq"),
        ({"quantization_config": {"quant_algo": "FP8", "kv_cache_scheme": "FP8"}}, "kv_cache_scheme"),
    ],
)
def test_warnings_reach_the_user(kvsim_cli, tmp_path, more, named):
    (tmp_path / "config.json").write_text(json.dumps(TINY | more))
    notes = kvsim.compare(None, "lru", model=tmp_path, limit=5).notes
    assert any(note.startswith("Warning") and named in note.removeprefix(f"Warning: {tmp_path}") for note in notes)
    assert named in kvsim_cli("model", ".").err
    assert named in kvsim_cli("break-even", "--model", ".").err


def test_two_lists_of_layers_must_agree():
    lists = {"layer_types": ["full_attention"] * 4, "hybrid_layer_pattern": [0, 1, 0, 1], "sliding_window": 8}
    with pytest.raises(kvsim.InputError, match="layer_types and hybrid_layer_pattern disagree"):
        model_from_fields("m", TINY | lists)


def test_an_id_is_found_in_the_hugging_face_cache(kvsim_cli, monkeypatch, tmp_path):
    repository, commit = tmp_path / "hub/models--acme--tiny", "a" * 40
    for name, text in (("refs/main", commit), (f"snapshots/{commit}/config.json", json.dumps(TINY))):
        (repository / name).parent.mkdir(parents=True)
        (repository / name).write_text(text)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    assert summary(kvsim_cli, "acme/tiny")["total_params"] == ATTENTION + MLP + 2 * HEAD
    done = kvsim_cli("model", "acme/other")
    assert (done.code, "pass --model config.json" in done.err) == (2, True)


@pytest.mark.parametrize("name", presets())
def test_the_pool_is_a_runs_pool(kvsim_cli, name):
    fit = next(fit for fit in summary(kvsim_cli, name)["fits"] if fit["gpu"] == "h200")
    pool = summary(kvsim_cli, name, "--gpu", "h200", "--tp", fit["tp"])["pool"]
    row = kvsim.compare(None, "lru", model=name, gpu="h200", tp=fit["tp"], limit=5).to_dict()["results"][0]
    assert row["capacity_bytes"] == pool["capacity_bytes"] == fit["capacity_bytes"]
    assert load_model(name).notes == ()


def test_a_model_that_does_not_fit_is_described(kvsim_cli):
    done = kvsim_cli("model", "llama-3.1-70b")
    assert (done.code, "leaves no KV memory on 1 x h100" in done.err) == (0, True)
    assert ["h100", "2"] in [line.split()[:2] for line in done.out.splitlines()]
    assert kvsim_cli("model", "llama-3.1-70b", "--tp", 3).code == 2


def step_s(model, gpu, before, tokens, sequences=1):
    batch = Batch(Timing(load_model(model), GPUS[gpu], 1, "auto").step_cost("gpu", False))
    batch.add(before, tokens, True, sequences)
    return batch.duration_ps() / 1e12


def test_a_decode_reads_what_it_attends_to_and_its_state():
    rate = GPUS["a100"].shares.bandwidth * GPUS["a100"].memory_bytes_per_s
    growth_s = step_s("llama-4-maverick", "a100", 90_000, 1) - step_s("llama-4-maverick", "a100", 10_000, 1)
    assert growth_s == pytest.approx(80_000 * 49_152 / rate, rel=0.001)
    decode = Timing(load_model("qwen3-next-80b"), GPUS["a100"], 1, "auto").step_cost("gpu", False).decode
    assert decode.at(65) - decode.at(1) == pytest.approx(64 * 2 * 39_518_208 / rate, rel=0.001)


@pytest.mark.parametrize(("gpu", "ratio"), [("l40s", 0.6), ("b200", 0.85), ("a100", 1)])
def test_fp8_weights_speed_up_prefill_where_the_gpu_has_fp8(gpu, ratio):
    fields = presets()["llama-3.1-70b"]
    fp8 = model_from_fields("fp8", fields | {"quantization_config": {"quant_method": "fp8"}})
    assert step_s(fp8, gpu, 0, 2048) / step_s("llama-3.1-70b", gpu, 0, 2048) == pytest.approx(ratio, abs=0.05)
