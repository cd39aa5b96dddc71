"""Token eviction: OpenVINO GenAI's worked examples, the cap in the simulator, and the example on a model."""

import runpy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import ROOT, random_rows, random_scheduler, row, run, seeds, trace_of
from kvsim.token_eviction import TokenEvictor, rotate_keys
from kvsim_policies.token_eviction.choice import adaptive_rkv, key_diversity

SMALL = {"block_size": 2, "start": 2, "recent": 2, "max": 8, "snapkv_window": 0, "pooling": 1, "aggregation": "sum"}


def victims(*updates, **options):
    evictor = TokenEvictor(9, **SMALL | options)
    for index, scores in enumerate(updates):
        evictor.observe_scores([scores], 1 if index else options.get("snapkv_window", 1))
    return evictor.evict()[0]


def test_timing():
    evictor, tokens, drops = TokenEvictor(1000, block_size=32), 999, {}
    for step in range(100):  # step 0 is the prefill
        tokens += 1
        evictor.observe_scores([np.ones(tokens)], 1 if step else 8)
        if blocks := len(evictor.evict()[0]):
            tokens -= 32 * blocks
            drops[step] = blocks, tokens
    assert drops == {1: (10, 681), 24: (1, 672), 56: (1, 672), 88: (1, 672)}


def test_sum():
    assert victims([9, 9, 4, 4, 1, 2, 3, 3, 0], [9, 9, 1, 1, 1, 1, 0, 1, 5, 5]) == [2]


@pytest.mark.parametrize(
    ("options", "block"),
    [({}, 3), ({"aggregation": "norm_sum"}, 1), ({"aggregation": "norm_sum", "snapkv_window": 2}, 3)],
)
def test_the_mode_matters(options, block):
    assert victims([9, 9, 3, 3, 4, 4, 2, 2, 1], [9, 9, 1, 1, 1, 1, 1, 1, 1, 1], **options) == [block]


@pytest.mark.parametrize(("pooling", "blocks"), [(1, [1, 2]), (3, [1, 4]), (7, [3, 4])])
def test_pooling(pooling, blocks):
    assert victims([0, 0, 1, 1, 0, 0, 8, 0, 2, 2, 0, 0, 0], pooling=pooling) == blocks


def test_rotation_gives_the_keys_of_the_new_places():
    def rope(raw, positions):
        turned = (raw[:, :2] + 1j * raw[:, 2:]) * np.exp(1j * np.outer(positions, [1, 0.01]))
        return np.hstack([turned.real, turned.imag])

    raw, survivors = np.random.default_rng(0).normal(size=(13, 4)), [0, 1, 4, 5, 6, 7, 10, 11, 12]
    assert rotate_keys(rope(raw, range(13)), [1, 4], 2) == pytest.approx(rope(raw[survivors], range(9)))


def test_kvcrush():
    assert victims([0, 0, 9, 8, 1, 2, 7, 6, 5, 3, 0, 0], max=6, kvcrush=1, kvcrush_anchor="ones") == [2, 4]


def test_adaptive_rkv():
    # Here blocks count from the evictable area, so these are blocks 1 and 3 of the sequence.
    assert adaptive_rkv(np.array([2, 10, 4, 2.0]), 2, 0.5, lambda _: np.array([-1 / 3, -1 / 2, -1 / 6])) == [0, 2]
    keys = np.repeat([[1, 0.0]], 12, 0)[None]
    keys[0, 8:10] = 0, 1  # block 4 is like no other
    assert key_diversity(keys[:, 2:10], 2, [0, 2, 3]) == pytest.approx([-1, -1, -1 / 3])
    evictor = TokenEvictor(9, **SMALL | {"aggregation": "adaptive_rkv", "rkv_mass": 0.5})
    evictor.observe_scores([[0, 0, 1, 1, 5, 5, 2, 2, 1, 1, 0, 0]])
    assert evictor.evict([keys]) == [[1, 3]]


def test_each_layer_picks_its_own():
    evictor = TokenEvictor(9, **SMALL)
    evictor.observe([np.array([[[1, 1, 0, 0, 1, 1, 1, 1, 1, 1.0]]]), np.array([[[1, 1, 1, 1, 1, 1, 0, 0, 1, 1.0]]])])
    assert evictor.evict() == [[1], [3]]


def test_the_cap_saves_memory_and_costs_hits():
    trace = trace_of([row(range(63), 1000, out=2000), row(range(63), 1000, at=10**6)])
    free, _ = run(trace, block_size=32)
    capped, _ = run(trace, block_size=32, token_eviction="start=32:recent=128:max=672")
    assert (free["peak_blocks"], capped["peak_blocks"]) == (94, 32)
    assert (capped["hit_tokens"], capped["hit_tokens_lost"]) == (32, 992 - 32)
    assert run(trace, blocks=32, block_size=32, token_eviction="max=672")[0]["unservable"] == 0


@settings(max_examples=40)
@given(seed=seeds, policy=st.sampled_from(["lru", "arc", "learned"]), kvcrush=st.integers(0, 2))
def test_jumping_equals_stepping_under_a_cap(seed, policy, kvcrush):
    setup = {"block_size": 4, "token_eviction": f"start=4:recent=4:max=16:kvcrush={kvcrush}", **random_scheduler(seed)}
    trace = trace_of(random_rows(seed), 8)
    assert run(trace, policy, 25, **setup) == run(trace, policy, 25, decode_jump=False, **setup)


@pytest.mark.one_build
def test_the_example_on_a_tiny_model():
    import torch
    import transformers

    torch.manual_seed(0)
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, attn_implementation="eager", initializer_range=0.5, **shape)
    model, ids = transformers.LlamaForCausalLM(config), torch.randint(50, (120,))
    measure = runpy.run_path(ROOT / "policies/examples/token_eviction_quality.py")["measure"]
    results = measure(model, ids, 90, start=16, recent=16, max=48)
    whole = torch.nn.functional.cross_entropy(model(ids[None]).logits[0, 89:-1], ids[90:]).exp().item()
    assert results.pop("no eviction") == pytest.approx((whole, 1), rel=1e-3)
    assert all(0.2 < mass < 0.9 for _, mass in results.values())
