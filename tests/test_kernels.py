"""Each kernel against plain Python, on the CPU and, where there is one, on the GPU."""

import math
import random

import numpy as np
import pytest

torch = pytest.importorskip("torch")
from kvsim import kernels  # noqa: E402

no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
pytestmark = [pytest.mark.one_build, pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=no_gpu)])]


def settle(device):
    if device == "cuda":
        torch.cuda.synchronize()


def cache_of(layout, blocks, page, device, seed, pinned=False):
    """Random bits, NaN patterns among them, as [blocks, ...] integers and as a cache over the same memory."""
    shape = (3, 2, blocks, page) if layout == "per-layer" else (blocks, 3, 2, page)
    bits = torch.randint(-(2**15), 2**15, shape, dtype=torch.int16, generator=torch.Generator().manual_seed(seed))
    bits = bits.pin_memory() if pinned else bits.to(device)
    values = bits.view(torch.bfloat16)
    if layout == "per-layer":
        return bits.permute(2, 0, 1, 3), kernels.KvCache.per_layer(list(values))
    return bits, kernels.KvCache.block_outermost(values)


@pytest.mark.parametrize("kernel", [kernels.swap, kernels.swap_per_page])
@pytest.mark.parametrize("layout", ["per-layer", "block-outermost"])
@pytest.mark.parametrize(("page", "pinned"), [(7, True), (40, True), (40, False), (16384 + 8, True), (2**18, True)])
@pytest.mark.parametrize("outward", [True, False])
def test_listed_blocks_arrive_bit_for_bit_and_no_others_change(device, kernel, layout, page, pinned, outward):
    sides = cache_of(layout, 9, page, device, 1), cache_of(layout, 9, page, "cpu", 2, pinned and device == "cuda")
    (source_bits, source), (target_bits, target) = sides if outward else sides[::-1]
    pairs = [(8, 0), (2, 5), (2, 8), (0, 3)]
    before, expected = source_bits.clone(), target_bits.clone()
    for from_block, to_block in pairs:
        expected[to_block] = source_bits[from_block]
    kernel(source, target, kernels.block_pairs([]))
    kernel(source, target, kernels.block_pairs(pairs))
    settle(device)
    assert torch.equal(target_bits, expected)
    assert torch.equal(source_bits, before)


@pytest.mark.parametrize("page", [4096, 2**20])
def test_a_swap_keeps_its_place_in_the_stream(device, page):
    (bits, cache), (_, host) = (
        cache_of("block-outermost", 9, page, device, 1),
        cache_of("block-outermost", 9, page, "cpu", 2, device == "cuda"),
    )
    pairs = kernels.block_pairs([(block, block) for block in range(9)])
    expected = bits + 2
    if device == "cuda":
        torch.cuda._sleep(10**8)  # a swap that did not wait would run ahead of the next line
    bits += 1
    kernels.swap(cache, host, pairs)
    bits.zero_()
    kernels.swap(host, cache, pairs)
    assert torch.equal(bits + 1, expected)


@pytest.mark.parametrize("kernel", [kernels.swap, kernels.swap_per_page])
@pytest.mark.parametrize(
    ("pairs", "cause"),
    [([(4, 0)], "source block 4"), ([(0, -1)], "destination block -1"), ([(0, 1), (2, 1)], "repeated")],
)
def test_bad_pairs_are_refused(device, kernel, pairs, cause):
    source, target = cache_of("per-layer", 4, 8, device, 1)[1], cache_of("per-layer", 4, 8, "cpu", 2)[1]
    with pytest.raises(ValueError, match=cause):
        kernel(source, target, kernels.block_pairs(pairs))


def all_slots(device, table, requests, positions, size, padded):
    on_host = [
        f(table, np.array(requests), np.array(positions), size, padded)
        for f in (kernels.slots_torch, kernels.slots_numpy)
    ]
    there = (torch.as_tensor(values, device=device) for values in (table, requests, positions))
    return [slots.tolist() for slots in (*on_host, kernels.slots_gpu(*there, size, padded))]


def test_slots_of_the_worked_example(device):
    table = torch.tensor([[7, 2, 0], [5, 9, 3]], dtype=torch.int32)
    assert all_slots(device, table, [0, 0, 0, 1], [3, 4, 5, 8], 4, 6) == [[31, 8, 9, 12, -1, -1]] * 3


def test_slots_beyond_32_bits_with_dummies_and_a_strided_table(device):
    rng = random.Random(0)
    table = torch.tensor([[rng.randrange(2**31) for _ in range(50)] for _ in range(7)], dtype=torch.int32)[:, :40]
    requests, positions = zip(*((rng.randrange(-1, 7), rng.randrange(40 * 16)) for _ in range(3000)), strict=True)
    expected = [
        int(table[r, p // 16]) * 16 + p % 16 if r >= 0 else -1 for r, p in zip(requests, positions, strict=True)
    ]
    assert all_slots(device, table, requests, positions, 16, 4096) == [expected + [-1] * 1096] * 3


def mask_and_lists(device, logits, sampled):
    mask, counts = kernels.mask_to_host(*kernels.pack_mask(logits, torch.tensor(sampled, device=device)))
    settle(device)
    assert (mask.dtype, counts.dtype) == (torch.uint8, torch.int32)
    return mask.tolist(), counts.tolist(), [list(part) for part in kernels.mask_to_lists(mask, counts, sampled)]


def test_mask_of_the_worked_example(device):
    logits = torch.full((3, 10), -math.inf, device=device)
    logits[0, [0, 3, 9]] = logits[1] = logits[2, [7, 8]] = 0.5
    logits[0, 1], logits[0, 2] = math.nan, math.inf
    lists = [[0, 3, 9, 7, 8], [0, 3, 5], [0, 1, 1, 2]]
    assert mask_and_lists(device, logits, [1, 0, 1]) == ([[9, 2], [0, 0], [128, 1]], [3, 0, 2], lists)


@pytest.mark.parametrize("vocabulary", [1, 8, 1003, 16_391])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("view", ["whole", "every other", "transposed"])
def test_masks_of_awkward_logits(device, vocabulary, dtype, view):
    rng = random.Random(vocabulary)
    rows = [rng.choices([0.0, -3e38, math.nan, math.inf, -math.inf], k=vocabulary) for _ in range(4)]
    logits = torch.tensor(rows, dtype=dtype, device=device)
    views = {
        "whole": logits,
        "every other": logits.repeat_interleave(2, 1)[:, ::2],
        "transposed": logits.T.contiguous().T,
    }
    sampled = [1, 0, 1, 1]
    kept = [[t for t, x in enumerate(row) if math.isfinite(x) and s] for row, s in zip(rows, sampled, strict=True)]
    mask, counts, lists = mask_and_lists(device, views[view], sampled)
    assert [int.from_bytes(bytes(row), "little") for row in mask] == [sum(1 << t for t in ids) for ids in kept]
    assert (counts, lists[0]) == ([len(ids) for ids in kept], [t for ids in kept for t in ids])
