"""The host beside the GPU: times worked out on paper, and the decode jump under every kind of host."""

import json
import random

import pandas as pd
import pytest
from hypothesis import given, settings

import kvsim
from helpers import cli, random_rows, random_scheduler, row, run, seeds, trace_of
from kvsim.costs.host import HOSTS

NONE, DEFAULT = HOSTS["none"], HOSTS["default"]
LLAMA_KERNELS = 32 * 11


def times_ms(rows, host, **setup):
    """The first request's time to first token, and its time per output token."""
    _, requests = run(trace_of(rows), host=host, **setup)
    first, finish = requests["first_token_ms"][0], requests["finish_ms"][0]
    return first, (finish - first) / max(rows[0]["output_length"] - 1, 1)


def test_the_front_end_delays_every_token_alike():
    rows = [row(range(10), out=9), row(range(20, 30), out=9)]
    host = NONE.changed(request_ms=5, prompt_token_us=10, streamed_token_us=200)
    (ttft, tpot), (bare_ttft, bare_tpot) = times_ms(rows, host), times_ms(rows, NONE)
    assert ttft - bare_ttft == pytest.approx(5 + 160 * 0.010 + 2 * 0.2)
    assert tpot == pytest.approx(bare_tpot)


def test_a_closed_loop_waits_for_the_client_to_see_the_end():
    turns = pd.DataFrame({"prompt_tokens": [64, 64], "output_tokens": 4, "conversation": 0, "delay_ms": 7})
    _, requests = run(kvsim.load_trace(turns), host=NONE.changed(request_ms=50))
    assert requests["arrival_ms"][1] == pytest.approx(requests["finish_ms"][0] + 7)


def test_async_scheduling_hides_the_plan_until_it_outlasts_the_step():
    rows = [row(range(2), out=2001)]
    gpu_ms = times_ms(rows, NONE)[1]
    quick, slow = NONE.changed(plan_ms=2, plan_sequence_us=500), NONE.changed(plan_ms=30)
    assert times_ms(rows, quick)[1] == pytest.approx(gpu_ms)
    assert times_ms(rows, quick, async_scheduling=False)[1] == pytest.approx(gpu_ms + 2.5)
    assert times_ms(rows, slow)[1] == pytest.approx(30, rel=1e-3)


@pytest.mark.parametrize(("blocks", "capture", "kernel_us"), [(32, 512, 100), (33, 512, 300), (33, 1024, 100)])
def test_a_prefill_is_launched_in_pieces_or_beyond_the_graphs_kernel_by_kernel(blocks, capture, kernel_us):
    host = NONE.changed(plan_ms=1, graph_launch_ms=2, piecewise_kernel_us=100, eager_kernel_us=300)
    ttft, _ = times_ms([row(range(blocks))], host, max_cudagraph_capture_size=capture)
    assert ttft == pytest.approx(1 + 2 + LLAMA_KERNELS * kernel_us / 1000)


def test_launching_overlaps_a_step_that_takes_longer():
    rows = [row(range(500))]
    assert times_ms(rows, NONE.changed(eager_kernel_us=100)) == times_ms(rows, NONE)


def test_sampling_grows_with_the_sequences_and_the_vocabulary():
    rows = [row([n], out=11) for n in range(8)]
    added_ms = times_ms(rows, NONE.changed(sample_us=100))[1] - times_ms(rows, NONE)[1]
    assert added_ms == pytest.approx(8 * 0.1 * 1.28256, rel=1e-4)


def test_a_fixed_step_is_the_whole_step():
    trace = trace_of(random_rows(0), 8)
    assert run(trace, step_ms=10, host=DEFAULT)[1] == run(trace, step_ms=10, host=NONE)[1]


@pytest.mark.one_build
@given(seeds)
@settings(max_examples=60, deadline=None, derandomize=True)
def test_jumping_equals_stepping_whether_the_host_or_the_gpu_is_slower(seed):
    rng = random.Random(seed)
    id_tokens = rng.choice([8, 256])  # after a long prefill the host is far ahead of the GPU
    rows = random_rows(seed, 12, id_tokens)
    rows = [r | {"timestamp": 9 * r["timestamp"], "output_length": 4 * r["output_length"]} for r in rows]
    trace = trace_of(rows, id_tokens)
    setup = rng.choice([random_scheduler(seed)] * 3 + [{"engine": "sglang", "mode": "serving"}])
    setup |= {"max_num_batched_tokens": 8192, "long_prefill_token_threshold": 0, "block_size": id_tokens // 2}
    setup |= {"max_cudagraph_capture_size": rng.choice([1, 512]), "replicas": rng.choice([1, 2])}
    # Near a lone decode's own time, a growing context changes which is slower in the middle of a jump.
    host_ms = rng.choice([times_ms([row([0], out=60)], NONE)[1], rng.uniform(0, 15)])
    launch_ms = rng.choice([0, host_ms, rng.uniform(0, host_ms)])
    host = DEFAULT.changed(plan_ms=rng.choice([host_ms - launch_ms, 1]), graph_launch_ms=launch_ms, sample_us=0)
    setup["host"] = host.changed(plan_sequence_us=rng.choice([0, 0, 300]))
    assert run(trace, blocks=150, **setup) == run(trace, blocks=150, decode_jump=False, **setup)


def test_a_host_file_serves_the_command_and_the_gate(tmp_path):
    DEFAULT.changed(request_ms=1000).save(tmp_path / "host.json")
    flags = "--limit", 20, "--policy", "lru", "--host", "default,host.json", "--format", "json"
    done = cli("compare", *flags, "--save-baseline", "base.json", cwd=tmp_path)
    usual, slow = (result["ttft_mean_ms"] for result in json.loads(done.stdout)["results"])
    assert slow - usual == pytest.approx(1000 - DEFAULT.request_ms)
    assert cli("check", tmp_path / "base.json").returncode == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"plan_ms": -1}, "plan_ms is -1; give a number"),
        ({"plan_ms": "fast"}, "give a number"),
        ({"plan_s": 1}, "is no parameter of a host"),
        ({"format_version": 99}, "upgrade kvsim"),
    ],
)
def test_bad_host_files(tmp_path, change, cause):
    (tmp_path / "host.json").write_text(json.dumps({"format_version": 1} | DEFAULT.parameters() | change))
    with pytest.raises(kvsim.InputError, match=cause):
        run(trace_of([row([1])]), host=tmp_path / "host.json")
