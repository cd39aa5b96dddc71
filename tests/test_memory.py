"""The default capacity, against real servers' pools, and data-parallel ranks."""

import gzip
import json

import pytest

import kvsim
from helpers import DATA, needs_data, random_rows, row, trace_of
from kvsim.costs.hf_config import load_model, presets

pytestmark = pytest.mark.one_build

GIB = 1 << 30
TINY = trace_of([row([1, 2])])
MLA = {"model": "deepseek-v3", "gpu": "h200"}


def results(trace=TINY, **settings):
    return kvsim.compare(trace, **{"policy": "lru", "jobs": 1} | settings).to_dict()["results"]


def pool_bytes(**settings):
    return results(mode="sequential", **settings)[0]["capacity_bytes"]


def real_pools():
    """Yields each server's name, model, flags and tokens. The recorded ones ran at their release's share, 0.92."""
    limits = "max_num_batched_tokens", "max_num_seqs"
    for path in sorted(DATA.glob("live/published/*.json")):
        case = json.loads(path.read_text())
        if case["kv_capacity_tokens"]:
            flags = {name: case["flags"][name] for name in (*limits, "gpu_memory_utilization")}
            yield path.stem, case["model_config"], flags | {"tp": case["tp"]}, case["kv_capacity_tokens"]
    for name in ("1b", "8b", "32b"):
        run = json.loads(gzip.decompress((DATA / f"live/recordings/runs/{name}.idle.json.gz").read_bytes()))
        flags = {name: run["engine"][name] for name in limits} | {"gpu_memory_utilization": 0.92}
        yield name, run["config"], flags, 16 * run["engine"]["num_gpu_blocks"]


@needs_data
def test_the_pools_of_real_servers_are_matched_within_a_percent(tmp_path):
    errors = {}
    for name, config, flags, tokens in real_pools():
        (tmp_path / f"{name}.json").write_text(json.dumps(config))
        errors[name] = 16 * results(model=tmp_path / f"{name}.json", **flags)[0]["capacity_blocks"] / tokens - 1
    assert errors == pytest.approx(dict.fromkeys(errors, 0), abs=0.01)
    assert len(errors) >= 6


def test_the_default_takes_all_but_a_margin_and_a_share_only_caps_it():
    default, beside_weights = pool_bytes(), 81_079 * 2**20 - load_model("llama-3.1-8b").weight_bytes
    assert 2 * GIB < beside_weights - default < 4 * GIB
    assert pool_bytes(gpu_memory_utilization=1) == default == pool_bytes(gpu_memory_utilization=0.99)
    assert pool_bytes(gpu_memory_utilization=0.95) < default
    assert pool_bytes(max_num_batched_tokens=32768) < default - 3 * GIB
    assert pool_bytes(server="vllm serve meta-llama/Llama-3.1-8B-Instruct --block-size 16") == default


def test_the_first_releases_rule_can_be_had():
    assert results(gpu_memory_utilization=0.9, reserve_memory=False)[0]["capacity_blocks"] == 29_043


def test_sglang_keeps_back_more_than_vllm():
    # By hand: 512 + 1.5 x 8192 + 128 + 1024 MiB of 81,559 are kept back.
    assert pool_bytes(engine="sglang") == pool_bytes(engine="sglang", gpu_memory_utilization=0.829) < pool_bytes()


@pytest.mark.parametrize(
    ("settings", "mend"),
    [
        ({"model": "llama-3.1-70b"}, "--tp 2 or more"),
        ({"max_num_batched_tokens": 10**6}, "a smaller --max-num-batched-tokens"),
        ({"gpu_memory_utilization": 0.1}, "a higher --gpu-memory-utilization"),
        (MLA | {"dp": 2}, "on 2 x h200"),
    ],
)
def test_a_setup_without_room_is_told_its_mend(settings, mend):
    with pytest.raises(kvsim.InputError, match=mend):
        results(**settings)


@pytest.mark.parametrize("mode", ["sequential", "serving"])
@pytest.mark.parametrize("router", ["round-robin", "cache-aware"])
def test_ranks_without_experts_are_replicas(mode, router):
    trace = trace_of(random_rows(1, 80), 8)
    setup = {"mode": mode, "router": router, "capacity": "20blocks", "block_size": 8, "policy": "lru,belady"}
    assert results(trace, replicas=2, data_parallel_size=3, **setup) == results(trace, replicas=6, **setup)
    assert pool_bytes(dp=4) == pool_bytes()


def test_ranks_share_the_experts_and_copy_the_rest():
    # DeepSeek-V3 has 58 layers of 256 experts, each of three 7168 x 2048 matrices, at a byte a weight.
    experts, setup = 58 * 256 * 3 * 7168 * 2048, MLA | {"reserve_memory": False}
    assert pool_bytes(dp=16, **setup) - pool_bytes(dp=8, **setup) == pytest.approx(experts / 16, rel=0.002)
    (copied,), (split,) = results(tp=8, **MLA), results(dp=8, **MLA)
    assert 4 < 8 * split["capacity_blocks"] / copied["capacity_blocks"] < 8


def test_copied_kv_is_pointed_out():
    def notes(**settings):
        return " ".join(kvsim.compare(TINY, "lru", **settings).notes)

    assert "8 times the memory. With --dp 8 --tp 1" in notes(tp=8, **MLA)
    assert "2 times the memory. With --dp 2 --tp 8" in notes(tp=16)
    assert "On more GPUs, the ranks of --dp" in notes(tp=4, capacity="1GiB", **MLA)
    assert "times the memory" not in notes(tp=8) + notes(dp=8, **MLA)


def test_a_rank_under_load_steps_about_as_fast_as_its_gpus_do_under_tensor_parallelism():
    trace = trace_of([row([n], out=20) for n in range(512)])
    (copied,), (split,) = results(trace, tp=8, **MLA), results(trace, dp=8, **MLA)
    assert 0.5 < split["tpot_p50_ms"] / copied["tpot_p50_ms"] < 2


def test_ranks_are_counted_labelled_and_stored(kvsim_cli):
    flags = "--model deepseek-v3 --gpu h200 --dp 4,8 --tp 2 --limit 30 --policy lru --save-baseline b.json"
    done = kvsim_cli("compare", *flags.split(), "--report", "r.html")
    assert all(text in done.out for text in ("on 8 / 16 x h200", "4 / 8 data-parallel ranks", "lockstep"))
    assert "Passed: 0 of 2 rows moved" in kvsim_cli("check", "b.json").out


def test_a_check_tells_a_corrected_geometry_from_a_worse_policy(kvsim_cli, tmp_path):
    config = presets()["llama-3.1-8b"]
    (tmp_path / "m.json").write_text(json.dumps(config))
    flags = "--model m.json --capacity 2GiB --limit 99 --policy lru --save-baseline b.json"
    kvsim_cli("compare", *flags.split())
    assert "correction" not in kvsim_cli("check", "b.json").out
    (tmp_path / "m.json").write_text(json.dumps(config | {"num_key_value_heads": 32}))
    done = kvsim_cli("check", "b.json", "--junit", "j.xml", "--markdown", "c.md")
    assert done.code == 1
    for text in (done.out, (tmp_path / "j.xml").read_text(), (tmp_path / "c.md").read_text()):
        assert "KV size and FLOPs moved the KV bytes of a block from 2,097,152 to 8,388,608" in text
    assert "kvsim check b.json --update" in done.out
    assert kvsim.check("b.json").to_dict()["results"][0]["geometry_changes"]["capacity_blocks"] == [1024, 256]
    kvsim_cli("check", "b.json", "--update")
    assert "correction" not in kvsim_cli("check", "b.json").out
