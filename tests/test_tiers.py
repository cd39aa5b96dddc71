"""The modelled tiers and swap, worked out on paper. A step takes 10 ms, and a copy over PCIe 1 ms + 2 ms a block."""

import json

import pytest

import kvsim
from helpers import ROOT, random_rows, random_scheduler, row, run, trace_of
from kvsim.fleet.cluster import Cluster

BLOCK_BYTES = 2 << 20


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    profile = json.loads((ROOT / "sim/kvsim/costs/presets/h100.json").read_text())
    for fit in profile["swaps"]:
        fit |= {"fixed_s": 0.001, "page_s": 0, "byte_s": 0.002 / BLOCK_BYTES}
    path = tmp_path_factory.mktemp("gpu") / "paper.json"
    path.write_text(json.dumps(profile))
    return {"gpu": str(path), "step_ms": 10, "tier_rules": "modelled", "async_scheduling": False}


A, B, FLUSH = [1, 2, 3, 4], [5, 6, 7], range(20, 30)


def test_a_load(paper):
    trace = trace_of([row(A), row(FLUSH, at=100), row(A, at=200)])
    summary, requests = run(trace, blocks=10, cpu_capacity="99blocks", **paper)
    assert requests["first_token_ms"][2] == 200 + (1 + 3 * 2) + 10
    assert (summary["gpu_hit_tokens"], summary["cpu_hit_tokens"], summary["hit_tokens"]) == (0, 48, 48)
    assert (summary["swap_out_bytes"], summary["swap_in_bytes"]) == (14 * BLOCK_BYTES, 3 * BLOCK_BYTES)
    assert summary["swap_in_link_use"] == pytest.approx(7 / 217)


def test_two_loads_queue_while_a_third_request_runs(paper):
    rows = [row(A), row(B), row(FLUSH, at=100), row(A, at=200), row(B, at=200), row([9], at=200)]
    _, requests = run(trace_of(rows), blocks=10, cpu_capacity="99blocks", **paper | {"step_ms": 0.5})
    assert requests["first_token_ms"][3:] == [207.5, 207 + (1 + 2 * 2) + 0.5, 200.5]


def test_a_copy_pins_its_blocks(paper):
    """The first request ends at 10 ms, and its copy at 19. The second needs its blocks."""
    trace = trace_of([row(A), row(B)])
    assert run(trace, blocks=4, cpu_capacity="99blocks", **paper)[1]["admit_ms"] == [0, 19]
    assert run(trace, blocks=4, **paper)[1]["admit_ms"] == [0, 10]


@pytest.mark.parametrize(("at", "hit_tokens"), [(18, 0), (19, 48)])
def test_blocks_cannot_be_loaded_before_they_land(paper, at, hit_tokens):
    fleet = {"replicas": 2, "cpu_capacity": "99blocks", "cpu_shared": True, "network_latency_ms": 0}
    assert run(trace_of([row(A), row(A, at=at)]), **fleet, **paper)[1]["hit_tokens"] == [0, hit_tokens]


def test_write_back_delays_the_step_that_evicts(paper):
    trace = trace_of([row(A), row(B, at=100), row(A, at=200)])
    summary, requests = run(trace, blocks=4, cpu_capacity="99blocks", cpu_write="back", **paper)
    # B evicts three blocks. A evicts those of B, loads two, and finds its first on the GPU.
    assert requests["first_token_ms"] == [10, 100 + 7 + 10, 200 + 7 + 5 + 10]
    assert (summary["gpu_hit_tokens"], summary["cpu_hit_tokens"]) == (16, 32)


def test_a_load_from_disk_crosses_both_links(paper):
    disk = {"disk_capacity": "99blocks", "disk_latency_ms": 4, "disk_gb_per_s": BLOCK_BYTES / 5e6}  # 5 ms a block
    trace = trace_of([row(A), row(FLUSH, at=100), row(A, at=300)])
    summary, requests = run(trace, blocks=10, cpu_capacity="11blocks", **disk, **paper)
    assert (summary["cpu_hit_tokens"], summary["disk_hit_tokens"]) == (16, 32)
    assert requests["first_token_ms"][2] == 300 + (4 + 2 * 5) + (1 + 3 * 2) + 10


SQUEEZE = [row([1, 2], out=3), row([3, 4], out=3)]  # both need a third block at 10 ms, of a pool of 4


def test_a_swap_out_and_in(paper):
    summary, requests = run(trace_of(SQUEEZE), blocks=4, preemption="swap", **paper)
    # Two blocks leave by 15 ms. The first request takes one and decodes twice; then that one comes back in 3 ms.
    assert requests["finish_ms"] == [15 + 20, 35 + 3 + 20]
    assert (summary["swap_out_bytes"], summary["swap_in_bytes"]) == (2 * BLOCK_BYTES, BLOCK_BYTES)
    assert (summary["swaps"], summary["recomputed_tokens"]) == (1, 0)


def test_swap_falls_back_on_recompute(paper):
    result = kvsim.compare(
        trace_of(SQUEEZE), "lru", "4blocks", preemption="recompute,swap", swap_space="1block", **paper
    )
    assert result.summary[["recomputed_tokens", "swap_out_bytes"]].to_numpy().tolist() == [[16, 0], [16, 0]]
    assert result.summary["swaps"].fillna(0).tolist() == [0, 0]


def test_recomputing_where_that_is_sooner():
    trace = trace_of([row(range(500)), row(range(600, 1100), at=5000), row(range(500), at=9000)])
    setup = {"disk_capacity": "1TiB", "disk_gb_per_s": [1, 100], "recompute_if_sooner": [False, True]}
    rows = kvsim.compare(trace, "lru", "500blocks", **setup).summary.set_index(["disk_gb_per_s", "recompute_if_sooner"])
    assert (rows["disk_hit_tokens"] > 0).to_dict() == {
        (1, False): True,
        (100, False): True,
        (1, True): False,
        (100, True): True,
    }
    assert rows["ttft_mean_ms"][1, True] < rows["ttft_mean_ms"][1, False]


def test_the_break_even_is_where_simulated_loads_start_to_win(kvsim_cli):
    setup = {"disk_gb_per_s": 20, "disk_latency_ms": 10}
    tokens = kvsim.break_even(**setup)["disk_break_even_tokens"]

    def load_wins(blocks):
        prompt = range(blocks + 1), 16 * blocks + 1
        trace = trace_of([row(*prompt), row(range(900, 901 + blocks), at=5000), row(*prompt, at=9000)])
        with_disk, without = (run(trace, blocks=blocks + 1, disk_capacity=size, **setup)[1] for size in ("1TiB", None))
        return with_disk["first_token_ms"][2] < without["first_token_ms"][2]

    assert (load_wins(tokens // 16 - 1), load_wins(tokens // 16)) == (False, True)
    assert f"from {tokens:,} tokens on" in kvsim_cli("break-even", "--disk-gb-per-s", 20, "--disk-latency-ms", 10).out


@pytest.mark.parametrize("seed", range(6))
def test_a_replica_that_runs_alone_lands_its_copies_as_simpy_would(seed, paper, monkeypatch):
    """On paper all times are whole milliseconds, so copies and steps often end in the same instant."""
    trace = trace_of(random_rows(seed), id_tokens=8)
    disk = {"disk_capacity": "40blocks", "disk_latency_ms": 4, "disk_gb_per_s": BLOCK_BYTES / 5e6} if seed % 2 else {}
    tiers = {"cpu_capacity": "16blocks", "cpu_write": "back" if seed % 3 else "through", "preemption": "swap"}
    setup = (
        paper
        | random_scheduler(seed)
        | tiers
        | disk
        | {"blocks": 10, "replicas": 2, "step_ms": 1 + seed % 4, "speedup": 1000}
    )
    monkeypatch.setattr("kvsim.fleet.cluster._SAMPLES", 2)  # each sample ends a quiet spell
    alone = run(trace, **setup)
    monkeypatch.setattr(Cluster, "_look_ahead", lambda cluster: None)
    assert run(trace, **setup) == alone
    assert alone[0]["swap_out_bytes"] > 0
