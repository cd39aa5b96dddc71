"""`kvsim validate`: the benchmarks' files, measured attributes, the figures on paper, and the fit of a known host."""

import json
import math

import numpy as np
import pandas as pd
import pytest

import kvsim
from helpers import SAMPLES, hits, row, run, trace_of, write_rows
from kvsim.analysis.validation.least_squares import minimise
from kvsim.costs.host import load_host

VLLM, SGLANG = SAMPLES / "vllm-bench.json", SAMPLES / "sglang-bench.jsonl"
# With 10 ms steps and far apart, each of these takes 10 ms to its first token and 10 ms to each other.
ON_PAPER = {"step_ms": 10, "async_scheduling": False}
MEASURED_ROWS = [
    row([1, 2], out=3, at=0, ttft_ms=20, e2e_ms=36, cached_tokens=0),
    row([1, 2, 3], out=5, at=1000, ttft_ms=12.5, e2e_ms=60.5, cached_tokens=16),
    row([4], out=1, at=2000, ttft_ms=7.5, e2e_ms=7.5),
    row([1, 5], out=2, at=3000),
]


def values(trace, name):
    return trace.attributes[name].values()


def said(trace):
    return " ".join(trace.origin.notes + trace.origin.assumptions)


def benchmark(**changes):
    """A run of three requests, which take 0.3, 0.1 and 0.2 s."""
    lengths = {"input_lens": [10, 20, 30], "output_lens": [2, 2, 2], "errors": ["", "", ""]}
    times = {"ttfts": [0.1, 0.05, 0.1], "itls": [[0.2], [0.05], [0.1]]}
    return {"completed": 3, "request_throughput": 1.0, "request_rate": "inf", **lengths, **times} | changes


@pytest.fixture
def read(tmp_path):
    return lambda *runs, **options: kvsim.load_trace(write_rows(tmp_path / "result.json", runs), **options)


def test_start_times_order_the_requests(read):
    trace = read(benchmark(start_times=[900.5, 900.0, 902.0], latencies=[0.31, 0.1, 0.2], request_rate=1))
    assert (trace.arrival_ns.tolist(), trace.prompt_tokens.tolist()) == ([0, 5 * 10**8, 2 * 10**9], [20, 10, 30])
    assert (values(trace, "ttft_ms"), values(trace, "e2e_ms")) == ([50, 100, 100], [100, 310, 200])


def test_failed_requests_are_left_out_and_counted(read):
    trace = read(benchmark(errors=["Timeout", "", ""], output_lens=[2, 2, 0]))
    assert trace.prompt_tokens.tolist() == [20]
    assert "Warning: failed requests are left out, with any load they made: 2 of 3." in said(trace)


def test_without_start_times_they_follow_the_rate(read):
    assert read(benchmark(request_rate=math.inf)).arrival_ns.tolist() == [0, 0, 0]
    assert read(benchmark(request_rate=4, burstiness=math.inf)).arrival_ns / 1e9 == pytest.approx([0, 0.25, 0.5], 0.01)
    drawn = read(benchmark(request_rate="trace", duration=6))
    assert (drawn.duration_s, drawn.origin.starts_are_drawn) == (pytest.approx(4), True)


@pytest.mark.parametrize(
    ("recorded", "arrivals_ms"),
    [
        ({}, [0, 0, 30]),
        ({"start_times": [7, 7, 7.103]}, [0, 0, 33]),
        ({"start_times": [7, 7, 7.103], "queue_times": [0, 0, 0.05], "request_rate": 20}, [0, 0, 33]),
        ({"start_times": [7, 7, 7.5], "queue_times": [0, 0, 0], "request_rate": 20}, [0, 0, 500]),
    ],
)
def test_a_request_that_waited_for_a_client_waits_in_the_replay(read, recorded, arrivals_ms):
    trace = read(benchmark(max_concurrency=2, output_lens=[9, 3, 2], **recorded))
    assert run(trace, **ON_PAPER)[1]["arrival_ms"] == pytest.approx(arrivals_ms)


def test_chunks_of_several_tokens(read):
    trace = read(benchmark(output_lens=[5, 2, 9], itls=[[0.1, 0.1], [0.05], []]))
    assert (values(trace, "ttft_ms"), values(trace, "e2e_ms")) == ([100, 50, None], [300, 100, 100])
    assert kvsim.validate(trace).requests.measured_tpot_ms[0] == pytest.approx(50)


def test_one_of_several_runs_is_read(read):
    runs = benchmark(), benchmark(input_lens=[1, 2, 3]), {"completed": 3, "request_throughput": 1.0}
    assert read(*runs).prompt_tokens.tolist() == [1, 2, 3]
    assert "Warning: Of 3 benchmark runs, only run 2" in said(read(*runs))
    assert read(*runs, benchmark_run=1).prompt_tokens.tolist() == [10, 20, 30]
    with pytest.raises(kvsim.InputError, match="from 1 to 3"):
        read(*runs, benchmark_run=4)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ({"completed": 3, "request_throughput": 1.0, "latencies": [1, 2, 3]}, "again with .*--save-detailed"),
        ({"completed": 3, "request_throughput": 1.0, "server_info": None}, "again with --output-details"),
        (benchmark(output_lens=[0, 0, 0]), "all requests of the run failed"),
        (benchmark(start_times=[1.0]), "start_times has 1 entries, and input_lens has 3"),
        (benchmark(ttfts=[0.1, math.nan, 0.1]), r"ttfts\[1\] is wrong"),
    ],
)
def test_results_that_cannot_be_replayed(read, result, message):
    with pytest.raises(kvsim.InputError, match=f"result.json, line 1: .*{message}"):
        read(result)


def test_a_benchmark_can_be_given_a_shared_prefix(read):
    assert hits(read(benchmark(input_lens=[40, 20, 50]), assume_prefix=32)) == [0, 16, 32]


def test_names_in_the_file_are_only_hints():
    notes = " ".join(kvsim.validate(SGLANG).notes)
    assert "names the model 'Qwen/Qwen3-8B', and llama-3.1-8b is simulated" in notes
    assert "pass --engine sglang" in notes
    assert "the file names" not in " ".join(kvsim.validate(SGLANG, model="qwen3-8b", engine="sglang").notes)


@pytest.mark.filterwarnings("ignore:An id stands")
def test_measurements_are_read_from_any_column_and_saved(tmp_path):
    (tmp_path / "log.csv").write_text("time;prompt_tokens;first;E2E (ms)\n0;9;12,5;40\n1;9;;0,001\n2;9;n.a.;7\n")
    trace = kvsim.load_trace(tmp_path / "log.csv", columns="ttft_ms=first")
    assert "line 4: ttft_ms is 'n.a.'" in said(trace)
    for name in "t.parquet", "t.jsonl":
        kvsim.load_trace(tmp_path / "log.csv", columns="ttft_ms=first", assume_prefix=4).save(tmp_path / name)
    for copy in trace, kvsim.load_trace(tmp_path / "t.parquet"), kvsim.load_trace(tmp_path / "t.jsonl"):
        assert (values(copy, "ttft_ms"), values(copy, "e2e_ms")) == ([12.5, None, None], [40, 0.001, 7])
    assert values(kvsim.load_trace([tmp_path / "t.parquet"] * 2), "e2e_ms") == [40, 40, 0.001, 0.001, 7, 7]


def test_no_policy_or_router_sees_a_measurement():
    seen = []

    class Policy(kvsim.Policy):
        def on_arrival(self, request):
            seen.append(request.attributes)

    class Router(kvsim.Router):
        def route(self, request, replicas):
            seen.append(request.attributes)
            return 0

    trace = trace_of([one | {"priority": 1} for one in MEASURED_ROWS])
    run(trace, Policy)
    run(trace, router=Router, replicas=2)
    assert seen == [{"priority": 1}] * 8
    assert trace_of(MEASURED_ROWS).attributes_fingerprint() is None  # so baselines from before these were read hold


def test_figures_on_paper():
    figures = kvsim.validate(trace_of(MEASURED_ROWS), **ON_PAPER).to_dict()["figures"]
    assert figures["hit_rate"] == pytest.approx({"requests": 2, "measured": 0.2, "simulated": 0.4, "error_points": 20})
    assert [figures[name]["requests"] for name in ("ttft_ms", "tpot_ms", "e2e_ms")] == [3, 2, 3]
    assert figures["ttft_ms"]["mean"] == pytest.approx({"measured": 40 / 3, "simulated": 10, "error": -0.25})
    assert figures["ttft_ms"]["p90"]["measured"] == pytest.approx(18.5)
    assert figures["tpot_ms"]["mean"] == pytest.approx({"measured": 10, "simulated": 10, "error": 0})
    assert figures["e2e_ms"]["p50"] == pytest.approx({"measured": 36, "simulated": 30, "error": -1 / 6})
    later = kvsim.validate(trace_of(MEASURED_ROWS), warmup=0.25, limit=4, **ON_PAPER).to_dict()["figures"]
    assert later["ttft_ms"]["mean"]["measured"] == 10


@pytest.mark.parametrize(
    ("field", "figure"), [("ttft_ms", "ttft_ms"), ("e2e_ms", "e2e_ms"), ("cached_tokens", "hit_rate")]
)
def test_one_field_is_enough(field, figure):
    validation = kvsim.validate(trace_of([row([1, 2], out=2), row([1, 3], out=2, at=900, **{field: 16})]))
    assert list(validation.to_dict()["figures"]) == [figure]
    assert "off by" in repr(validation)


def test_impossible_measurements_are_named():
    rows = [*MEASURED_ROWS, row([6], at=4000, ttft_ms=0, cached_tokens=17), row([7], at=5000, ttft_ms=9, e2e_ms=8)]
    validation = kvsim.validate(trace_of(rows))
    assert validation.requests.filter(like="measured").count().tolist() == [2, 4, 2, 3]
    assert sum("is left out where" in note for note in validation.notes) == 3
    assert any(note.startswith("Warning: the hit rates differ by 20.0 points") for note in validation.notes)


def test_a_trace_of_lengths_hits_where_the_server_did():
    cached = [0, 32, 0, 160, 48, 320]
    lengths = {"prompt_tokens": [100, 200, 400, 170, 50, 330], "output_tokens": 1}
    validation = kvsim.validate(pd.DataFrame({"time": range(6), **lengths, "ttft_ms": 20, "cached_tokens": cached}))
    assert validation.requests.simulated_cached_tokens.tolist() == cached
    assert "hit rate (copied)" in repr(validation)
    assert "shows no sharing" not in " ".join(validation.notes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([SAMPLES / "mooncake.jsonl"], "has no measurements to compare with"),
        ([VLLM, "--tp", "1,2"], "give each setting one value"),
        ([VLLM, "--mode", "sequential"], "--mode serving"),
        ([VLLM, "--fit", VLLM], "is also an input"),
        ([VLLM, "--fit", "h.json", "--step-ms", 5], "no host to fit"),
        ([VLLM, "--fit", "h.json", "--host", "none"], "are all 0"),
        ([SGLANG, "--fit", "h.json"], "needs 12 requests"),
    ],
)
def test_refusals(kvsim_cli, tmp_path, arguments, message):
    done = kvsim_cli("validate", *arguments)
    assert (done.code, done.out, list(tmp_path.iterdir())) == (2, "", [])
    assert message in done.err


@pytest.mark.one_build
def test_the_command_writes_a_host_that_reproduces_its_figures(kvsim_cli, tmp_path):
    (tmp_path / "<b>.json").write_text(VLLM.read_text())
    done = kvsim_cli("validate", "<b>.json", "--fit", "h.json", "--report", "r.html", "--format", "json")
    fitted = json.loads(done.out)
    assert (done.code, fitted["schema"], fitted["fit"]["held_out_requests"]) == (0, 1, 8)
    assert kvsim.validate(VLLM, host="h.json").to_dict()["figures"] == fitted["figures"]
    page = (tmp_path / "r.html").read_text()
    assert (page.count("<img"), "<b>" in page, "Requests left out of the fit" in page) == (9, False, True)


def test_the_search_solves_a_curved_problem():
    times = np.linspace(0, 2, 9)

    def residuals(point):
        return np.exp(point[0] - np.exp(point[1]) * times) - 3 * np.exp(-0.5 * times)

    assert np.exp(minimise(residuals, [np.zeros(2)], lambda _: None)) == pytest.approx([3, 0.5], 0.001)


def recording(**server):
    """What a simulated server measures of prompts of many lengths, as its load rises and falls."""
    rng = np.random.default_rng(0)
    gaps_s = rng.exponential(np.tile(np.repeat([0.15, 0.02], 8), 6))
    lengths = {"prompt_tokens": rng.choice([30, 200, 450, 700, 2000], 96), "output_tokens": rng.integers(4, 16, 96)}
    frame = pd.DataFrame({"time": gaps_s.cumsum(), **lengths})
    served = kvsim.compare(frame, "lru", **server).requests
    return frame.assign(ttft_ms=served.first_token_ms - served.arrival_ms, e2e_ms=served.finish_ms - served.arrival_ms)


@pytest.mark.one_build
def test_the_fit_recovers_a_known_host():
    default = load_host("default")
    slow = {name: 2 * value for name, value in default.parameters().items()}
    slow["request_ms"] *= 1.5
    validation = kvsim.validate(recording(model="opt-125m", host=default.changed(**slow)), model="opt-125m", fit=True)
    assert validation.host.parameters() == pytest.approx(slow, rel=0.25)
    held_out = validation.to_dict()["fit"]["held_out"]
    for name in "ttft_ms", "tpot_ms":
        assert held_out["unfitted"][name]["mean"]["error"] < -0.3
        assert abs(held_out["fitted"][name]["mean"]["error"]) < 0.05
    assert not any("the host" in note for note in validation.notes if note.startswith("Warning"))


@pytest.mark.one_build
def test_the_fit_never_sees_the_stretches_that_are_held_out():
    frame = recording().head(24)
    first = kvsim.validate(frame, fit=True)
    assert np.flatnonzero(first.requests.held_out).tolist() == [4, 5, 6, 7, 16, 17, 18, 19]
    frame.loc[first.requests.held_out, ["ttft_ms", "e2e_ms"]] *= 3
    assert kvsim.validate(frame, fit=True).host == first.host


@pytest.mark.one_build
@pytest.mark.parametrize(("real", "simulated"), [("qwen3-32b", "opt-125m"), ("opt-125m", "qwen3-32b")])
def test_a_wrong_model_is_not_put_down_to_the_host(real, simulated):
    notes = kvsim.validate(recording(model=real).head(24), model=simulated, fit=True).notes
    assert any(note.startswith("Warning") and "Check --model, --gpu" in note for note in notes)
