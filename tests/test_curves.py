"""`kvsim curve`, and LRU from one pass."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kvsim
import oracle
from helpers import GOLDEN, hits, needs_data, public_trace, random_rows, row, seeds, trace_of
from kvsim.cache.lru_stack import LruStack

pytestmark = pytest.mark.one_build


def test_one_pass_equals_the_oracle_wherever_it_claims_to():
    exact = 0
    for seed in range(200):
        rows, size = random_rows(seed, 14), (2, 4, 8, 12)[seed % 4]
        stack = LruStack(trace_of(rows, 8).blocks(size))
        for blocks in filter(stack.is_exact, range(3, 240 // size, 3)):
            assert stack.hit_tokens(blocks).tolist() == oracle.sequential(rows, oracle.POOLS["lru"](blocks), size, 8)
            exact += 1
    assert exact > 200


def test_belady_reaches_the_ceiling_wherever_one_pass_claims_so():
    tight = 0
    for seed in range(200):
        trace, size = trace_of(random_rows(seed, 14), 8, answers_recur=seed % 3 == 0), (2, 4, 8, 12)[seed % 4]
        stack = LruStack(trace.blocks(size))
        if stack.is_exact(blocks := stack.ample_offline_blocks):
            assert hits(trace, "belady", blocks, block_size=size) == stack.hit_tokens(stack.ample_blocks).tolist()
            tight += blocks < stack.ample_blocks
    assert tight > 10


def test_belady_from_the_reuses_equals_its_replay():
    binding = 0
    for seed in range(120):
        trace, size = trace_of(random_rows(seed, 25), 8, answers_recur=seed % 3 == 0), (2, 3, 5, 12)[seed % 4]
        stack = LruStack(trace.blocks(size))
        for blocks in filter(stack.is_exact, {stack.longest_blocks + more for more in (0, 1, 8 // size)}):
            expected = hits(trace, "belady", blocks, block_size=size)
            assert stack.belady_hit_tokens(blocks).tolist() == expected
            binding += expected != stack.hit_tokens(stack.ample_blocks).tolist()
    assert binding > 20


def test_no_policy_misses_where_one_pass_claims_that_nothing_is_evicted():
    exact = 0
    for seed in range(60):
        trace, size = trace_of(random_rows(seed, 14), 8, answers_recur=seed % 3 == 0), (2, 4, 8, 12)[seed % 4]
        stack = LruStack(trace.blocks(size))
        if stack.is_exact(blocks := stack.never_full_blocks):
            assert hits(trace, "mru", blocks, block_size=size) == stack.hit_tokens(blocks).tolist()
            exact += 1
    assert exact > 10


@pytest.mark.parametrize("policy", ["lru", "belady"])
@given(seed=seeds, recur=st.booleans())
def test_a_curve_equals_single_runs(policy, seed, recur):
    trace = trace_of(random_rows(seed, 12), 8, answers_recur=recur)
    summary = kvsim.curve(trace, policy, block_size=4, points=5).summary
    assert summary["hit_tokens"].tolist() == [
        sum(hits(trace, policy, n, block_size=4)) for n in summary["capacity_blocks"]
    ]


@needs_data
def test_one_pass_is_exact_on_the_conversation_trace():
    trace = public_trace("conversation_trace.jsonl.gz")
    stack = LruStack(trace.blocks(16))
    assert stack.is_exact(50_000)
    assert stack.hit_tokens(50_000).tolist() == hits(trace, blocks=50_000)


def test_the_range_runs_up_to_the_ceiling():
    summary = kvsim.curve(kvsim.generate(requests=500), "lru").summary
    assert summary["hit_rate"].is_monotonic_increasing
    assert summary["hit_rate"].iloc[0] < 0.7 * summary["hit_rate"].iloc[-1]
    assert summary["hit_rate"].iloc[-1] == summary["ceiling_hit_rate"].iloc[-1]


@pytest.mark.parametrize("policy", ["lru", "belady"])
def test_the_target_is_met_and_not_with_less(kvsim_cli, policy):
    path = GOLDEN / "edge_trace.jsonl"
    document = json.loads(kvsim_cli("curve", path, "--policy", policy, "--target", 0.9, "--format", "json").out)
    blocks, trace = document["sizing"][0]["capacity_blocks"], kvsim.load_trace(path)
    goal = 0.9 * sum(hits(trace, blocks=10**6))
    assert sum(hits(trace, policy, int(0.98 * blocks))) < goal <= sum(hits(trace, policy, blocks))


def test_a_target_out_of_reach():
    result = kvsim.curve(trace_of([row([1, 2]), row([1, 3])]), "none,lru", target=1)
    assert result.sizing["capacity_blocks"].fillna(0).tolist() == [0, 2]
    assert "none falls short at any capacity" in str(result)
