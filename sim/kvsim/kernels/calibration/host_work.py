"""Times what a step does beside the model: slot mapping and the sampling mask."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from kvsim.costs.profile import MaskFit, Points
from kvsim.kernels.calibration.bench import Bench
from kvsim.kernels.mask import mask_to_host, mask_to_lists, pack_mask, pack_mask_plainly
from kvsim.kernels.slots import Integers, slots_gpu, slots_numpy, slots_torch

_BLOCK_SIZE = 16
_TOP_K = 50


def time_slot_mapping(bench: Bench) -> dict[str, Points]:
    """Each way, up to having the slots on the device."""
    rng = np.random.default_rng(0)
    table = torch.from_numpy(rng.integers(1 << 20, size=(256, 2048), dtype=np.int32))
    sizes = [1, 256, 2048, 8192, 32768]
    seconds: dict[str, list[float]] = {"torch": [], "numpy": [], "gpu": []}
    for tokens in sizes:
        requests = np.sort(rng.integers(table.shape[0], size=tokens))
        positions = rng.integers(table.shape[1] * _BLOCK_SIZE, size=tokens)
        expected = table.numpy()[requests, positions // _BLOCK_SIZE] * _BLOCK_SIZE + positions % _BLOCK_SIZE
        there = [torch.as_tensor(array, device=bench.device) for array in (table, requests, positions)]
        ways = {
            "torch": partial(_uploaded, bench, partial(slots_torch, table, requests, positions, _BLOCK_SIZE)),
            "numpy": partial(_uploaded, bench, partial(slots_numpy, table, requests, positions, _BLOCK_SIZE)),
            "gpu": partial(slots_gpu, there[0], there[1], there[2], _BLOCK_SIZE),
        }
        for name, work in ways.items():
            bench.verify(f"slot mapping by {name}", np.array_equal(work().cpu(), expected))
        timed = bench.latencies_s({f"slots {name}": work for name, work in ways.items()}, {"tokens": tokens})
        for name in ways:
            seconds[name].append(timed[f"slots {name}"])
    return {name: Points(sizes, times) for name, times in seconds.items()}


def _uploaded(bench: Bench, slots: Callable[[], Integers]) -> Tensor:
    return torch.from_numpy(slots()).to(bench.device, non_blocking=True)


def time_mask(bench: Bench) -> MaskFit:
    vocabulary, sizes = bench.size((128_256, [1, 8, 64, 256, 512]), (4099, [1, 8, 64]))
    rng = np.random.default_rng(0)
    totals = []
    for rows in sizes:
        kept = np.sort([rng.choice(vocabulary, _TOP_K, replace=False) for _ in range(rows)])
        logits = torch.full((rows, vocabulary), -torch.inf, device=bench.device)
        logits.scatter_(1, torch.from_numpy(kept).to(bench.device), 1.0)
        sampled = torch.ones(rows, dtype=torch.int32, device=bench.device)
        packed = pack_mask(logits, sampled)
        to_lists = partial(mask_to_lists, *mask_to_host(*packed), [1] * rows)
        bench.synchronize()
        bench.verify("the sampling mask", np.array_equal(to_lists().token_ids, kept.ravel()))
        bench.verify("the plain mask", all(map(torch.equal, packed, pack_mask_plainly(logits, sampled))))
        shape = {"rows": rows, "vocabulary": vocabulary}
        bench.device_s("mask pack plainly", partial(pack_mask_plainly, logits, sampled), **shape)
        totals.append(
            bench.device_s("mask pack", partial(pack_mask, logits, sampled), **shape)
            + bench.latency_s("mask to host", partial(mask_to_host, *packed), **shape)
            + bench.latency_s("mask to lists", to_lists, **shape)
        )
    return MaskFit(vocabulary, Points(sizes, totals))
