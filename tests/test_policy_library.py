"""The classic policies against libCacheSim, and the learned one against them all."""

import functools
import random

import pytest

import kvsim
from helpers import hits, needs_data, public_trace, row, trace_of
from kvsim_policies import POLICIES

SIZES = [f"{blocks}blocks" for blocks in (1000, 2000, 4000, 10_000, 20_000)]


@functools.cache
def plain_objects():
    """Popular objects that drift, among others that come once."""
    rng = random.Random(0)
    return [10**6 + i if rng.random() < 0.2 else int(3000 ** rng.random()) + i // 5000 * 40 for i in range(30_000)]


@pytest.mark.one_build
@pytest.mark.parametrize("size", [100, 500])
@pytest.mark.parametrize(
    ("ours", "theirs"), [("lru", "LRU"), ("fifo", "FIFO"), ("arc", "ARC"), ("sieve", "Sieve"), ("s3fifo", "S3FIFO")]
)
def test_one_block_requests_agree_with_libcachesim(ours, theirs, size):
    libcachesim = pytest.importorskip("libcachesim")
    cache, expected = getattr(libcachesim, theirs)(size, hashpower=16), 0
    for name in plain_objects():
        expected += cache.get(libcachesim.Request(obj_id=name, obj_size=1))
    # A prompt's last token is always computed, so each has a 17th, and the pool a block more to hold it.
    found = sum(hits(trace_of([row([name, 0], 17) for name in plain_objects()]), ours, size + 1)) / 16
    assert abs(found - expected) / len(plain_objects()) <= (0 if ours in ("lru", "fifo") else 0.005)


def test_ttl_expires_blocks_in_an_ample_pool():
    trace = trace_of([row([1, 2], at=at_s * 1000) for at_s in (0, 9, 18, 29)])
    assert hits(trace, "ttl:seconds=10", block_size=8) == [0, 24, 24, 0]


def test_lru_k_remembers_evicted_blocks():
    trace = trace_of([row([name, 0], 17) for name in (1, 2, 3, 1, 4, 5, 1)])
    assert (hits(trace, "lru-k", 3)[-1], hits(trace, "lru-k:history=0", 3)[-1]) == (16, 0)


def test_gdsf_keeps_the_blocks_that_cost_more():
    trace = trace_of([row([1, 2, 3], 48), row([4], 16), row([5], 16), row([1, 2, 3, 9])])
    assert (hits(trace, "gdsf", 4)[-1], hits(trace, "lru", 4)[-1]) == (48, 32)


@pytest.mark.parametrize(
    ("policy", "short_prompts", "hit_blocks"),
    [("flop-lru", 12, 20), ("flop-lru", 24, 0), ("flop-lru:alpha=0", 12, 0), ("lru", 12, 0), ("lru", 8, 20)],
)
def test_flop_lru_keeps_a_state_that_saves_more_for_a_while(policy, short_prompts, hit_blocks):
    """A state takes 3 blocks, so the long prefix takes 23 for 20 blocks of tokens, and a short one takes 4 for 1.

    The ninth short prompt overfills the 60 blocks. The long prefix saves about 4 times the FLOPs for each byte, which
    buys it 0.5 x ln 4 turnovers: it outlasts the short prefixes in the next 42 blocks stored, and no others.
    """
    long = row(range(21), 20 * 576 + 1)
    trace = trace_of([long, *(row([100 + i, 0], 577) for i in range(short_prompts)), long], id_tokens=576)
    assert hits(trace, policy, 60, model="qwen3-next-80b", block_size=576)[-1] == hit_blocks * 576


@pytest.mark.parametrize(
    ("model", "resume_blocks"), [("llama-3.1-8b", 0), ("gpt-oss-120b", 2), ("gemma-3-27b", 96), ("qwen3-next-80b", 3)]
)
def test_the_context_counts_the_blocks_that_a_hit_needs(model, resume_blocks):
    seen = []

    class Watcher(kvsim.Policy):
        def on_hit(self, run):
            seen.append((run.kind, run.blocks, self.context.full_groups, self.context.resume_blocks))

    hit = hits(trace_of([row(range(150))] * 2), Watcher, model=model, block_size=64, jobs=1)[-1]
    assert hit >= 2304
    assert {counts[2:] for counts in seen} == {(1, resume_blocks)}
    assert sum(blocks for kind, blocks, *_ in seen if kind != "full") == resume_blocks


def test_tlru_spares_the_state_of_a_prefix_that_is_over_its_budget():
    """The budget is 10 blocks, so the short prefixes go first, though they are newer, and the long one stays whole."""
    long = row(range(21), 20 * 576 + 1)
    trace = trace_of([long, *(row([100 + i, 0], 577) for i in range(24)), long], id_tokens=576)
    assert hits(trace, "tlru", 60, model="qwen3-next-80b", block_size=576)[-1] == 20 * 576


def test_random_follows_the_seed():
    trace = kvsim.generate(requests=300)
    assert hits(trace, "random", 5000, seed=1) == hits(trace, "random", 5000, seed=1) != hits(trace, "random", 5000)


@needs_data
@pytest.mark.one_build
def test_learned_leads_the_league():
    policies = [name for name in POLICIES if name != "marconi"]
    result = kvsim.compare(
        public_trace("conversation_trace.jsonl.gz"), policies, SIZES, mode="sequential", block_size=512
    )
    rates = result.summary.pivot(index="capacity_blocks", columns="policy", values="hit_rate")
    assert ((rates["learned"] - rates["lru"]) / (rates["belady"] - rates["lru"])).mean() >= 0.25
    assert rates.mean().drop("belady").idxmax() == "learned"


@needs_data
@pytest.mark.one_build
@pytest.mark.parametrize("name", ["synthetic_trace.jsonl.gz", "weka", "ragpulse", "bailian_traceB_head42.jsonl.gz"])
def test_learned_never_trails_lru_by_much(name):
    sizes = [f"{tokens}tokens" for tokens in (32_000, 128_000, 512_000, 2_048_000, 10_240_000)]
    result = kvsim.compare(public_trace(name), ["lru", "learned"], sizes, mode="sequential")
    rates = result.summary.pivot(index="capacity_blocks", columns="policy", values="hit_rate")
    assert (rates["learned"] - rates["lru"]).min() >= -0.002
