"""Times the device's peak rates, and swaps."""

import itertools
import random
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from kvsim.costs.profile import DIRECTIONS, LAYOUTS, Rates, SwapFit
from kvsim.kernels.calibration.bench import Bench, Work
from kvsim.kernels.calibration.fitting import fit_error, fit_nonnegative
from kvsim.kernels.swap import KvCache, block_pairs, swap, swap_per_page

Swap = Callable[[KvCache, KvCache, Tensor], None]
_KERNELS: dict[str, Swap] = {"tuned": swap, "per-page": swap_per_page}


def peak_rates(bench: Bench) -> Rates:
    size, side = bench.size(1 << 30, 1 << 24), bench.size(8192, 256)
    here, there, host = _noise(size, bench.device), _noise(size, bench.device), _host_noise(size, bench)
    matrix = torch.ones(side, side, dtype=torch.bfloat16, device=bench.device)
    matrix.normal_(generator=torch.Generator(bench.device).manual_seed(0))
    return Rates(
        flops_per_s=2 * side**3 / bench.device_s("matmul", lambda: matrix @ matrix, side=side),
        memory_bytes_per_s=2 * size / bench.latency_s("memory copy", lambda: there.copy_(here), bytes=size),
        out_bytes_per_s=size / bench.latency_s("link out", lambda: host.copy_(here, non_blocking=True), bytes=size),
        in_bytes_per_s=size / bench.latency_s("link in", lambda: here.copy_(host, non_blocking=True), bytes=size),
    )


def fit_swaps(bench: Bench) -> list[SwapFit]:
    """On Llama-3.1-8B's 16-token blocks, and on pages of a quarter the size to tell pages' cost from bytes'."""
    layers, blocks = bench.size((32, 512), (2, 32))
    size = blocks * 2 * layers * 32768
    memories = _noise(size, bench.device), _host_noise(size, bench)
    here, host = (memory[: size // 2] for memory in memories)
    large_copies = {"out": partial(host.copy_, here, True), "in": partial(here.copy_, host, True)}
    fits = []
    for kernel, layout, direction in itertools.product(_KERNELS, LAYOUTS, DIRECTIONS):
        few = bench.quick or not bench.on_gpu or (kernel, layout) == ("per-page", "per-layer")
        terms, seconds = [], []
        for page_bytes in (32768, 8192):
            caches = [_cache(memory, layout, layers, blocks, page_bytes) for memory in memories]
            source, target = caches if direction == "out" else caches[::-1]
            _verify(bench, _KERNELS[kernel], source, target)
            for count in (1, 8, blocks // 8) if few else (1, 2, 8, 16, 64, 128, 256):
                pages, moved_bytes = count * len(source.slabs), count * len(source.slabs) * source.page_bytes
                name, pairs = f"swap {direction} {kernel}", block_pairs(_scattered(blocks, count))
                works: dict[str, Work] = {name: partial(_KERNELS[kernel], source, target, pairs)}
                shape: dict[str, int | str] = {"layout": layout, "blocks": count, "page_bytes": page_bytes}
                shape["bytes"] = moved_bytes
                if page_bytes == 32768 and count in (8, 64, 256):
                    works[f"large copy beside {name}"] = large_copies[direction]
                    shape["large_copy_bytes"] = size // 2
                seconds.append(bench.latencies_s(works, shape)[name])
                terms.append((1, pages, moved_bytes))
        fixed_s, page_s, byte_s = costs = fit_nonnegative(terms, seconds)
        error = fit_error(np.dot(terms, costs).tolist(), seconds)
        fits.append(SwapFit(kernel, layout, direction, fixed_s, page_s, byte_s, error))
    for count in (8, 64, 1024):
        listed = _scattered(4096, count)
        bench.latency_s("pairs as dict", partial(dict, listed), pairs=count)
        bench.latency_s("pairs as tensor", partial(block_pairs, listed), pairs=count)
    return fits


def _noise(size: int, device: torch.device) -> Tensor:
    generator = torch.Generator(device).manual_seed(size)
    return torch.randint(256, (size,), dtype=torch.uint8, device=device, generator=generator)


def _host_noise(size: int, bench: Bench) -> Tensor:
    return torch.empty(size, dtype=torch.uint8, pin_memory=bench.on_gpu).copy_(
        _noise(size + 1, bench.device)[:size] ^ 85
    )


def _cache(memory: Tensor, layout: str, layers: int, blocks: int, page_bytes: int) -> KvCache:
    used = memory[: blocks * 2 * layers * page_bytes].view(torch.bfloat16)
    if layout == "per-layer":
        return KvCache.per_layer(used.view(layers, 2, blocks, -1).unbind())
    return KvCache.block_outermost(used.view(blocks, layers, 2, -1))


def _scattered(blocks: int, count: int) -> list[tuple[int, int]]:
    rng = random.Random(count)
    return list(zip(rng.sample(range(blocks), count), rng.sample(range(blocks), count), strict=True))


def _verify(bench: Bench, kernel: Swap, source: KvCache, target: KvCache) -> None:
    """Listed blocks arrive bit for bit, and no others change."""

    def contents(cache: KvCache) -> Tensor:
        return torch.stack([slab.to(bench.device) for slab in cache.slabs])

    pairs = block_pairs(_scattered(source.blocks, 5))
    sent = contents(source)[:, pairs[:, 0]]
    for slab, pages in zip(target.slabs, sent, strict=True):
        slab[pairs[:, 1]] = ~pages.to(slab.device)  # so that a copy left undone cannot pass
    expected = contents(target)
    expected[:, pairs[:, 1]] = sent
    kernel(source, target, pairs)
    bench.synchronize()
    bench.verify("a swap", torch.equal(contents(target), expected))
