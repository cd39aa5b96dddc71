"""The published example: chain A has 4 blocks stamped 0, B has 2 stamped 4, and C has 1 stamped 10."""

import random

import pytest

from kvsim.cache.clock import Clock
from kvsim.cache.pool.pool import BlockPool
from kvsim.cache.pool.table import BlockTable
from kvsim.cache.tiers.chunk_pool import ChunkPool
from kvsim.costs.hf_config import load_model
from kvsim_policies.contract import Context
from kvsim_policies.flop_efficiency import FlopEfficiency
from kvsim_policies.request import RequestListener
from kvsim_policies.support.spans import Span
from kvsim_traces.blocks import Lane

CHAINS = {"A": (4, 0), "B": (2, 4), "C": (1, 10)}


def started(model="llama-3.1-8b", **options):
    policy = FlopEfficiency(**options)
    policy.context = Context(7, 256, 0, load_model(model))
    policy.start()
    return policy


def victims(needed, **options):
    pool = BlockPool(7, started(**options), Clock(), RequestListener())
    paths = {name: [Lane(index, None, 0)] for index, name in enumerate(CHAINS)}
    for name, (blocks, pool.step) in CHAINS.items():
        table = BlockTable(0, paths[name], 0)
        pool.grow(table, blocks)
        pool.cache_blocks(table, blocks)
        pool.release(table)
    pool.grow(BlockTable(0, [], 0), needed)
    blocks = [(name, i) for name, (count, _) in CHAINS.items() for i in range(count)]
    return " ".join(f"{name}{i}" for name, i in blocks if pool.cached_end(paths[name], i, i + 1) == i)


@pytest.mark.parametrize(
    ("alpha", "three", "four"),
    [
        (0, "A1 A2 A3", "A0 A1 A2 A3"),  # any three of A tie, and ties go deepest first
        (1, "A0 A1 B0", "A0 A1 A2 B0"),
        (3, "A0 B0 C0", "A0 A1 B0 C0"),
        (100, "A0 B0 C0", "A0 A1 B0 C0"),
    ],
)
def test_victims(alpha, three, four):
    assert (victims(3, alpha=alpha), victims(4, alpha=alpha)) == (three, four)


def test_leaves_are_peeled():
    assert victims(3, alpha=1, leaves=True) == "A3 B0 B1"


def test_efficiencies():
    assert [started().efficiency(i) for i in range(4)] == [8448, 8704, 8960, 9216]


def test_efficiencies_of_a_hybrid_model():
    policy = started("nemotron-h-8b")
    shape = {"hidden_size": 4096, "attention_layers": 4, "mamba_layers": 24, "mlp_layers": 28, "mamba_state_size": 128}
    policy.context = Context(7, 256, 0, type("Shape", (), shape))
    assert [round(policy.efficiency(i), 1) for i in range(4)] == [79974.4, 114395.4, 133632.0, 145966.5]


def idle_blocks(pool):
    runs = [run for of_lane in pool.index.lanes.values() for run in of_lane if not run.refs]
    return {(run.step, position, run.born) for run in runs for position in range(run.lo, run.hi)}


def by_utility(blocks, policy):
    """Scores every block. Equal scores go by position, and then by age."""
    steps = [step for step, _, _ in blocks]
    worth = {position: policy.efficiency(position) for position in {position for _, position, _ in blocks}}
    oldest, least = min(steps), min(worth.values())
    per_step = 1 / (max(steps) - oldest) if max(steps) > oldest else 0
    per_worth = policy.alpha / (max(worth.values()) - least) if len(worth) > 1 else 0
    return sorted(((step - oldest) * per_step + (worth[p] - least) * per_worth, p, born) for step, p, born in blocks)


@pytest.mark.parametrize("seed", range(12))
def test_victims_are_the_lowest_of_all_blocks_ties_included(seed):
    """Requests overlap, reuse and copy each other's blocks, and take one block or many."""
    rng, longest = random.Random(seed), (9, 65)[seed % 2]
    policy = started(("llama-3.1-8b", "llama-3.1-8b", "nemotron-h-8b")[seed % 3], alpha=(1, 0.25, 1, 4)[seed // 3])
    pool, lanes, running, ties = BlockPool(400, policy, Clock(), RequestListener()), [], [], 0

    def grow(table, end):
        nonlocal ties
        before, count = idle_blocks(pool), end - table.end - pool.empty_blocks
        pool.grow(table, end)
        if count > 0:
            order = by_utility(before, policy)
            assert {block[1:] for block in before - idle_blocks(pool)} == {block[1:] for block in order[:count]}
            ties += order[count - 1][0] == order[count][0]

    for index in range(250 if longest == 9 else 80):
        pool.step += rng.choice([0, 1, 1, 2])
        lanes.append(rng.choice(lanes[-40:]) if lanes and rng.random() < 0.3 else Lane(index, None, 0))
        table, blocks = BlockTable(index, [lanes[-1]], 0), rng.randint(1, longest)
        pool.pin(table, rng.randint(0, blocks))
        grow(table, blocks)
        pool.cache_blocks(table, blocks)
        running.append(table)
        for decoding in running:
            grow(decoding, decoding.end + 1)
        while len(running) > rng.randint(0, 3):
            pool.release(running.pop(rng.randrange(len(running))))
    assert ties


def test_a_hit_on_an_idle_chunk_counts_at_the_next_eviction():
    pool = ChunkPool(30, started(), Clock(), RequestListener())
    spans = [Span(Lane(index, None, 0), 0, 10) for index in range(3)]
    for pool.step, span in zip((0, 0, 100), spans, strict=True):
        pool.let_go(pool.insert([span], span.lane.id, span.lane.id, 0), 0)
    pool.take(1, 0)
    pool.count_hits(pool.find([spans[1]]))
    pool.take(1, 0)
    assert [pool.find([span])[0].lo for span in spans] == [2, 0, 0]
