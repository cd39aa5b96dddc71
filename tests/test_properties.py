"""Seeded random traces: against the per-block oracle, and against rules that must hold for every policy."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvsim
import oracle
from helpers import hits, random_rows, random_scheduler, run, seeds, trace_of
from kvsim.cache.clock import Clock
from kvsim.cache.pool.pool import BlockPool
from kvsim.cache.pool.table import BlockTable
from kvsim_policies import POLICIES
from kvsim_policies.request import RequestListener

pytestmark = pytest.mark.one_build

block_sizes = st.sampled_from([2, 4, 8, 12])


class ShortRunsStay(kvsim.Policy):
    """Would show it if runs were cut where later requests branch."""

    def rank(self, run):
        return -run.blocks


class Shredder(kvsim.Policy):
    """Reads the clock, makes holes anywhere, and audits the pool whenever it is asked for blocks."""

    leaves_only = False

    def start(self):
        self.cached = 0

    def on_store(self, run):
        self.cached += run.blocks

    def on_evict(self, run, lo, hi):
        assert run.refs == 0, "a pinned block was evicted"
        self.cached -= hi - lo

    def reclaim(self, pool, blocks):
        assert not any(run.refs for run in pool.candidates)
        assert blocks <= sum(run.blocks for run in pool.candidates) <= self.cached <= self.context.capacity_blocks
        rng = random.Random(pool.now_s)
        for _ in range(blocks):
            run = rng.choice(pool.candidates)
            position = rng.randrange(run.lo, run.hi)
            pool.evict(run, position, position + 1)


ONLINE = [
    *(name for name in POLICIES if name not in ("belady", "marconi")),
    "flop-efficiency:leaves=true",
    ShortRunsStay,
    Shredder,
]


def capacity(seed, size):
    return random.Random(seed).randint(60, 200) // size


@pytest.mark.parametrize("policy", oracle.POOLS)
@given(seed=seeds, size=block_sizes)
def test_sequential_equals_the_oracle(policy, seed, size):
    rows, blocks = random_rows(seed), capacity(seed, size)
    expected = oracle.sequential(rows, oracle.POOLS[policy](blocks), size, 8)
    assert hits(trace_of(rows, 8), policy, blocks, block_size=size) == expected


@pytest.mark.parametrize("policy", oracle.POOLS)
@given(seed=seeds, size=block_sizes)
def test_serving_equals_the_oracle(policy, seed, size):
    rows, blocks, config = random_rows(seed), capacity(seed, size), random_scheduler(seed) | {"step_ms": 10}
    expected = oracle.Engine(rows, oracle.POOLS[policy](blocks), size, 8, config).run()
    _, requests = run(trace_of(rows, 8), policy, blocks, block_size=size, **config)
    assert {key: requests[key] for key in expected} == expected


@settings(max_examples=200)
@given(seed=seeds, size=block_sizes)
def test_the_cpu_tier_equals_the_oracle(seed, size):
    rng, rows, blocks = random.Random(-seed), random_rows(seed), capacity(seed, size)
    chunks = rng.choice([3, blocks, 4 * blocks])
    config = random_scheduler(seed) | {
        "step_ms": 10,
        "transfer_steps": rng.choice([0, 1, 4]),
        "cpu_store_threshold": rng.choice([0, 0, 2]),
        "cpu_prompts_only": rng.random() < 0.6,
    }
    expected = oracle.EngineWithCpuTier(rows, oracle.POOLS["lru"](blocks), size, 8, config, chunks).run()
    _, requests = run(trace_of(rows, 8), "lru", blocks, block_size=size, cpu_capacity=f"{chunks}blocks", **config)
    assert {key: requests[key] for key in expected} == expected


@pytest.mark.parametrize("policy", [*ONLINE, "belady"])
@settings(max_examples=20)
@given(seed=seeds, size=block_sizes, step_ms=st.sampled_from([10, None]))
def test_jumping_equals_stepping(policy, seed, size, step_ms):
    setup = {"block_size": size, "step_ms": step_ms, **random_scheduler(seed)}
    trace, blocks = trace_of(random_rows(seed), 8), capacity(seed, size)
    assert run(trace, policy, blocks, **setup) == run(trace, policy, blocks, decode_jump=False, **setup)


def test_jumping_equals_stepping_across_a_sliding_window():
    trace = trace_of(random_rows(1, id_tokens=20), 20)  # prompts on both sides of the 128-token window
    setup = {"model": "gpt-oss-120b", "tp": 2}
    assert run(trace, **setup) == run(trace, decode_jump=False, **setup)


@pytest.mark.parametrize("policy", ONLINE)
@settings(max_examples=15)
@given(seed=seeds, size=block_sizes)
def test_online_policies_cannot_see_the_future(policy, seed, size):
    rows, blocks = random_rows(seed, 60), capacity(seed, size)
    short, long = trace_of(rows[:30], 8), trace_of(rows, 8)
    assert hits(short, policy, blocks, block_size=size) == hits(long, policy, blocks, block_size=size)[:30]

    # Under the scheduler later arrivals compete with earlier ones, so compare what was over before they came.
    before, after = (run(t, policy, blocks, block_size=size, step_ms=1)[1] for t in (short, long))
    over = [i for i in range(30) if before["finish_ms"][i] < after["arrival_ms"][30]]
    for column in ("hit_tokens", "finish_ms"):
        assert [before[column][i] for i in over] == [after[column][i] for i in over]


def test_a_lost_block_is_noticed():
    """Every simulation ends by counting its blocks, so the other tests check that too."""
    pool = BlockPool(4, kvsim.Policy(), Clock(), RequestListener())
    pool.check()
    pool.grow(BlockTable(0, [], 0), 1)
    with pytest.raises(AssertionError, match="blocks were lost"):
        pool.check()


@given(seed=seeds, size=block_sizes)
def test_the_ceiling_is_an_unlimited_cache(seed, size):
    summary, _ = run(trace_of(random_rows(seed), 8), mode="sequential", block_size=size)
    assert summary["hit_rate"] == summary["ceiling_hit_rate"]


@given(seed=seeds, size=block_sizes)
def test_belady_is_a_bound_in_sequential_mode(seed, size):
    trace, blocks = trace_of(random_rows(seed), 8), capacity(seed, size)
    best = sum(hits(trace, "belady", blocks, block_size=size))
    assert all(sum(hits(trace, policy, blocks, block_size=size)) <= best for policy in ("lru", "fifo", "lfu"))


@given(seed=seeds)
def test_sorting_gives_the_lanes_of_a_sorted_file(seed):
    rows = [r | {"timestamp": index} for index, r in enumerate(random_rows(seed))]
    shuffled = random.Random(seed).sample(rows, len(rows))
    assert np.array_equal(*(hits(trace_of(r, 8), "lfu", 30, block_size=4) for r in (rows, shuffled)))
