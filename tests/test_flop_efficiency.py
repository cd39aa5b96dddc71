"""The published example: chain A has 4 blocks stamped 0, B has 2 stamped 4, and C has 1 stamped 10."""

import pytest

from kvsim.cache.clock import Clock
from kvsim.cache.pool.pool import BlockPool
from kvsim.cache.pool.table import BlockTable
from kvsim.costs.hf_config import load_model
from kvsim_policies.contract import Context
from kvsim_policies.flop_efficiency import FlopEfficiency
from kvsim_policies.request import RequestListener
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
