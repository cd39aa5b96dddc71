"""Missed tokens by cause, and the story of one request."""

import json
import random

import pytest

import kvsim
from helpers import random_rows, row, trace_of, write_rows

SEQUENTIAL = {"mode": "sequential"}


def token_trace(tmp_path, prompts, answers=None, times=None):
    rows = [
        {
            "timestamp": times[n] if times else 100 * n,
            "input_tokens": prompt,
            "output_tokens": answers[n] if answers else 1,
        }
        for n, prompt in enumerate(prompts)
    ]
    return kvsim.load_trace(write_rows(tmp_path / "tokens.jsonl", rows))


def causes(trace, request, **settings):
    one = kvsim.explain(trace, **settings).requests.drop(columns=["request", "prompt_tokens"]).iloc[request]
    return {name: tokens for name, tokens in one.items() if tokens}


def test_a_prompt_that_parts_inside_a_block(tmp_path):
    trace = token_trace(tmp_path, [list(range(100)), [*range(40), *range(500, 530)]])
    assert causes(trace, 0) == {"never_seen": 100}
    assert causes(trace, 1) == {"hit_tokens": 32, "partial_block": 8, "never_seen": 30}


def test_a_prompt_that_was_pushed_out():
    trace = trace_of([row([1, 2, 3, 4]), row([5, 6, 7], at=1000), row([1, 2, 3, 4, 8], at=2000)])
    assert causes(trace, 2, capacity="5blocks", async_scheduling=False) == {
        "hit_tokens": 32,
        "evicted": 32,
        "never_seen": 16,
    }


def test_a_prompt_that_went_to_the_other_replica():
    trace = trace_of([row([1, 2]), row([1, 2, 3], at=1000), row([1, 2, 3, 4], at=2000)])
    assert causes(trace, 1, replicas=2) == {"other_replica": 32, "never_seen": 16}
    assert causes(trace, 2, replicas=2) == {"hit_tokens": 32, "other_replica": 16, "never_seen": 16}
    assert causes(trace, 1, replicas=2, router="cache-aware") == {"hit_tokens": 32, "never_seen": 16}


def test_a_follow_up_that_comes_before_its_answer_is_done(tmp_path):
    prompts, answers = [list(range(32)), list(range(100))], [list(range(32, 97)), [7]]
    early, late = (token_trace(tmp_path, prompts, answers, [0, at]) for at in (0.1, 10))
    common = {"partial_block": 1, "never_seen": 3}
    assert causes(early, 1, step_ms=10) == {"hit_tokens": 32, "not_yet_computed": 64, **common}
    assert causes(late, 1, step_ms=10) == {"hit_tokens": 96, **common}


def test_a_prefix_at_whose_end_no_window_was_kept():
    trace = trace_of([row(range(100)), row([*range(40), *range(200, 210)], at=1000)])
    assert causes(trace, 1, model="gpt-oss-120b", tp=2) == {"no_state": 640, "never_seen": 160}
    kept = causes(trace, 1, model="gpt-oss-120b", tp=2, prefix_cache_retention_interval=16)
    assert kept == {"hit_tokens": 640, "never_seen": 160}


@pytest.mark.parametrize("seed", range(6))
def test_the_causes_equal_a_count_on_the_tokens_themselves(tmp_path, seed):
    rng, prompts = random.Random(seed), [[0]]
    for _ in range(60):
        base = rng.choice(prompts)
        prompts.append(base[: rng.randint(1, len(base))][:60] + rng.choices(range(3), k=rng.randint(0, 20)))
    settings = {"capacity": "30blocks", "block_size": 4, "replicas": 2, **SEQUENTIAL}
    found = kvsim.explain(token_trace(tmp_path, prompts), **settings).requests

    def longest(prompt, others):
        return max((n for other in others for n in range(len(prompt) + 1) if prompt[:n] == other[:n]), default=0)

    for n, prompt in enumerate(prompts):
        seen, seen_here = longest(prompt, prompts[:n]), longest(prompt, prompts[n % 2 : n : 2])
        anywhere, here = (min(tokens, len(prompt) - 1) // 4 * 4 for tokens in (seen, seen_here))
        expected = [len(prompt) - seen, seen - anywhere, anywhere - here, here - found.hit_tokens[n]]
        assert list(found.loc[n, ["never_seen", "partial_block", "other_replica", "evicted"]]) == expected


SETUPS = [
    {},
    SEQUENTIAL,
    {"replicas": 3, "router": "least-loaded", "max_num_batched_tokens": 32},
    {"engine": "sglang", "mode": "serving", "replicas": 2},
    {"model": "gpt-oss-120b", "tp": 2, "replicas": 2, **SEQUENTIAL},
    {"model": "gpt-oss-120b", "tp": 2, "max_num_batched_tokens": 64},
    {"speculative": "method=eagle:tokens=2:accepted=1"},
]


@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.parametrize("seed", range(3))
def test_the_causes_add_up_and_an_unlimited_cache_evicts_nothing(setup, seed):
    trace = trace_of(random_rows(seed), 8, answers_recur=bool(seed % 2))
    for capacity in ("12blocks", "unlimited"):
        settings = setup | {"capacity": capacity, "warmup": 0.2, "block_size": 8}
        explanation = kvsim.explain(trace, **settings)
        document, (compared,) = explanation.to_dict(), kvsim.compare(trace, "lru", **settings).to_dict()["results"]
        assert document["hit_tokens"] + sum(document["missed_tokens"].values()) == document["prompt_tokens"]
        assert (document["hit_tokens"], document["prompt_tokens"]) == (
            compared["hit_tokens"],
            compared["prompt_tokens"],
        )
        assert (explanation.requests >= 0).all().all()
    assert explanation.missed_tokens["evicted"] == 0


@pytest.mark.parametrize("setup", [{"async_scheduling": False}, SEQUENTIAL])
def test_a_request_learns_when_and_for_whom_its_blocks_went(setup):
    rows = [
        row([1, 2, 3, 4]),
        row([1, 9], at=500),
        row([5, 6], at=1000),
        row([7, 8], at=2000),
        row([1, 2, 3, 4, 0], at=3000),
    ]
    one = kvsim.explain(trace_of(rows), request=4, capacity="6blocks", **setup).to_dict()["request"]
    assert (one["hit_tokens"], one["missed_tokens"]["evicted"]) == (16, 48)
    assert (one["closest"]["request"], one["closest"]["shared_tokens"]) == (0, 64)
    told = [(e["start_token"], e["end_token"], e["time_ms"], e["for_request"]) for e in one["evictions"]]
    assert told == [(48, 64, 1000, 2), (16, 48, 2000, 3)]


@pytest.mark.parametrize("setup", [*SETUPS, {"cpu_capacity": "20blocks"}, {"cpu_capacity": "20blocks", **SEQUENTIAL}])
def test_each_request_that_lost_blocks_is_told_of_their_eviction(setup):
    trace, settings = trace_of(random_rows(4, 120), 8), setup | {"capacity": "30blocks", "block_size": 8}
    table = kvsim.explain(trace, **settings).requests
    losers = table[table.evicted > 0]
    assert len(losers)
    for request in losers.request[:4]:
        one = kvsim.explain(trace, request=request, **settings).to_dict()["request"]
        assert one["missed_tokens"]["evicted"] == table.evicted[request]
        told = {token for e in one["evictions"] for token in range(e["start_token"], e["end_token"])}
        lost = set(range(one["hit_tokens"], one["hit_tokens"] + table.evicted[request]))
        assert told == lost or ("model" in setup and set() < told < lost)


def test_the_command(kvsim_cli, tmp_path):
    write_rows(tmp_path / "t.jsonl", [row([1, 2, 3]), row([1, 2, 4], at=1000)])
    flags = "t.jsonl", "--trace-block-size", "16"
    document = json.loads(kvsim_cli("explain", *flags, "--format", "json").out)
    assert (document["prompt_tokens"], document["hit_tokens"], document["breaks"]) == (96, 32, [])
    assert document["missed_tokens"]["never_seen"] == 64
    assert "closest to request 0" in kvsim_cli("explain", *flags, "--request", 1).out
    for wrong, words in (("--request=2", "give 0 to 1"), ("--policy=lru,arc", "one value")):
        done = kvsim_cli("explain", *flags, wrong)
        assert (done.code, words in done.err) == (2, True)


def stamped_prompts(stamps):
    """A system prompt of 400 tokens with a stamp at its token 20, and then a question of its own."""
    rng = random.Random(0)
    system = rng.choices(range(1000), k=400)
    return [[*system[:20], stamp, *system[20:], *rng.choices(range(1000), k=30)] for stamp in stamps]


def test_a_break_is_in_the_json_and_leads_the_report(tmp_path):
    stamped = token_trace(tmp_path, stamped_prompts(range(2000, 2030)))
    (found,) = json.loads(json.dumps(kvsim.explain(stamped).to_dict()))["breaks"]
    assert (found["position"], found["requests"], found["recoverable_tokens"]) == (20, 29, 29 * (400 - 16))
    kvsim.compare(stamped, "lru,arc").report(tmp_path / "stamped.html")
    kvsim.compare(token_trace(tmp_path, stamped_prompts([2000] * 30)), "lru,arc").report(tmp_path / "steady.html")
    pages = [(tmp_path / f"{name}.html").read_text() for name in ("stamped", "steady")]
    assert ["<h1>A break in the prompts at token 20 " in page for page in pages] == [True, False]
    assert "There is no break" in pages[1]
