"""Holds the errors that outputs and docs state to the measurements of live servers."""

import pytest

import kvsim
from helpers import ROOT, needs_data, row, trace_of
from kvsim.costs.host import HOSTS
from kvsim.deployment.accuracy import MEASURED


@needs_data
@pytest.mark.one_build
def test_the_stated_errors_are_those_of_the_published_servers(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import latency

    points = [point for point in latency.read_points() if point.labels["class"] != latency.UNKNOWN_FLAGS]
    assert latency.by_class(points, latency.log_ratios(points, latency.FREE)) == MEASURED


def test_the_manual_states_the_same_errors_and_defaults():
    page = (ROOT / "docs/how-it-works/validation.md").read_text().lower()
    assert all(
        f"| {name.lower()} | {loads} | {ttft}% | {tpot}% |" in page for name, (loads, ttft, tpot) in MEASURED.items()
    )
    page = (ROOT / "docs/how-it-works/latency.md").read_text()
    assert all(f"| `{name}` | {value:g} |" in page for name, value in HOSTS["default"].parameters().items())


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "dense 16-bit models on the H100 or H200 were off by"),
        ({"model": "gpt-oss-120b", "tp": 2}, "expert models on the H100 or H200 were off by"),
        ({"model": "qwen3-next-80b", "tp": 4}, "no latency error was measured for models with recurrent layers"),
        ({"model": "qwen3-30b-a3b", "gpu": "a100"}, "no latency error was measured for expert models on the A100"),
        ({"engine": "sglang", "mode": "serving"}, "no latency error was measured for --engine sglang"),
        ({"host": "none"}, "the host is left out"),
    ],
)
def test_an_output_says_how_far_to_trust_its_latencies(settings, words):
    assert words in kvsim.compare(trace_of([row([1, 2])]), "lru", **settings).to_dict()["config"]["timing"]


def test_a_warning_says_when_the_front_end_would_fall_behind():
    trace = trace_of([row([n], out=200) for n in range(64)])
    slow, quick = (HOSTS["default"].changed(streamed_token_us=us) for us in (500, 5))
    warns = ["API process" in str(kvsim.compare(trace, "lru", host=host).to_dict()["notes"]) for host in (slow, quick)]
    assert warns == [True, False]
