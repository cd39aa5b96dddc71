"""Moves KV blocks between the GPU and pinned host memory. Copies are asynchronous, on the current stream."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kvsim.kernels import triton_kernels
from kvsim.kernels.batched_copy import copy_batch

# From this size on the copy engine beats a kernel.
_LARGE_PAGE_BYTES = 1 << 20


class KvCache:
    """KV memory as slabs: contiguous tensors that each hold one page of every block."""

    def __init__(self, slabs: Sequence[Tensor]) -> None:
        first = slabs[0]
        if any((s.shape, s.dtype, s.device) != (first.shape, first.dtype, first.device) for s in slabs):
            raise ValueError("the slabs of a cache must agree in shape, dtype and device")
        if not all(slab.is_contiguous() for slab in slabs):
            raise ValueError("the slabs of a cache must be contiguous")
        self.slabs = [slab.view(len(slab), -1).view(torch.uint8) for slab in slabs]
        self.blocks, self.page_bytes = self.slabs[0].shape
        self.device = first.device
        aligned = self.page_bytes % 16 == 0 and all(slab.data_ptr() % 16 == 0 for slab in slabs)
        self.addressable = aligned and all(slab.is_cuda or slab.is_pinned() for slab in slabs)
        """Whether a GPU kernel can read and write it."""
        self.addresses = np.array([slab.data_ptr() for slab in self.slabs])
        self._addresses: dict[torch.device, Tensor] = {}

    @classmethod
    def per_layer(cls, layers: Sequence[Tensor]) -> "KvCache":
        """From a tensor of [2, blocks, ...] for each layer: keys, then values."""
        return cls([half for layer in layers for half in layer])

    @classmethod
    def block_outermost(cls, tensor: Tensor) -> "KvCache":
        """From one tensor of [blocks, layers, ...], in which a block is one page."""
        return cls([tensor])

    def page_addresses(self, blocks: list[int]) -> NDArray[np.int64]:
        return np.ravel(self.addresses[:, None] + np.array(blocks) * self.page_bytes)

    def addresses_on(self, device: torch.device) -> Tensor:
        if device not in self._addresses:
            self._addresses[device] = torch.from_numpy(self.addresses).to(device)
        return self._addresses[device]


def block_pairs(pairs: Sequence[tuple[int, int]]) -> Tensor:
    """A step's (source, destination) pairs as an int64 [n, 2] tensor, on the CPU because host code reads it."""
    flat = np.fromiter(itertools.chain.from_iterable(pairs), np.int64)  # several times faster than torch.tensor
    return torch.from_numpy(flat.reshape(len(pairs), 2))


def swap_per_page(source: KvCache, target: KvCache, pairs: Tensor) -> None:
    """The baseline, as vLLM did it in 2024: one copy for each page of each block."""
    _copy_each_page(source, target, *_checked(source, target, pairs))


def swap(source: KvCache, target: KvCache, pairs: Tensor) -> None:
    """The tuned path: one batch for the copy engine where pages are large, else one kernel for all pages."""
    sources, targets = _checked(source, target, pairs)
    gpu = source.device if source.device.type == "cuda" else target.device
    direct = bool(sources) and gpu.type == "cuda" and source.addressable and target.addressable
    if source.page_bytes >= _LARGE_PAGE_BYTES:
        size = source.page_bytes
        if not (direct and copy_batch(source.page_addresses(sources), target.page_addresses(targets), size, gpu)):
            _copy_each_page(source, target, sources, targets)
    elif direct and triton_kernels.runs_on(gpu):
        from kvsim.kernels.triton_kernels.copy import copy_pages

        with torch.cuda.device(gpu):
            on_gpu = pairs.contiguous().to(gpu, non_blocking=True)
            copy_pages(source.addresses_on(gpu), target.addresses_on(gpu), on_gpu, source.page_bytes)
    else:
        take, put = pairs[:, 0].to(source.device), pairs[:, 1].to(target.device)
        for source_slab, target_slab in zip(source.slabs, target.slabs, strict=True):
            target_slab.index_copy_(0, put, source_slab.index_select(0, take).to(target.device))


def _copy_each_page(source: KvCache, target: KvCache, sources: list[int], targets: list[int]) -> None:
    for source_slab, target_slab in zip(source.slabs, target.slabs, strict=True):
        for from_block, to_block in zip(sources, targets, strict=True):
            target_slab[to_block].copy_(source_slab[from_block], non_blocking=True)


def _checked(source: KvCache, target: KvCache, pairs: Tensor) -> tuple[list[int], list[int]]:
    if pairs.dtype != torch.int64 or pairs.dim() != 2 or pairs.shape[1] != 2 or not pairs.is_cpu:
        raise ValueError("pairs must be an int64 [n, 2] tensor on the CPU; build it with block_pairs")
    if (len(source.slabs), source.page_bytes) != (len(target.slabs), target.page_bytes):
        raise ValueError("the two caches must have the same layout and page size")
    if source.device != target.device and "cpu" not in (source.device.type, target.device.type):
        raise ValueError("the two caches must be on one GPU, or one of them in host memory")
    sources, targets = pairs.numpy().T.tolist()
    for role, blocks, cache in (("source", sources, source), ("destination", targets, target)):
        if blocks and (min(blocks) < 0 or max(blocks) >= cache.blocks):
            wrong = next(block for block in blocks if not 0 <= block < cache.blocks)
            raise ValueError(f"{role} block {wrong} is out of range: the cache has {cache.blocks} blocks")
    written = set(targets)
    if len(written) < len(targets):
        raise ValueError("a destination block is repeated, so the result would depend on the order of the copies")
    if source.slabs[0].data_ptr() == target.slabs[0].data_ptr() and not written.isdisjoint(sources):
        raise ValueError("within one cache, a block cannot be both a source and a destination")
    return sources, targets
