"""The bit-packed sampling mask: which vocabulary entries survived top-k and top-p for each sampled token."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kvsim.kernels import triton_kernels


class MaskLists(NamedTuple):
    """The kept ids of the rows that sampled, in CSR form."""

    token_ids: NDArray[np.int32]
    offsets: NDArray[np.int64]
    cu_num_generated_tokens: list[int]
    """Entry r is request r's CSR row."""


def pack_mask(logits: Tensor, sampled: Tensor) -> tuple[Tensor, Tensor]:
    """From filtered logits [n, V] and each request's sampled tokens [n]: a uint8 mask [n, ceil(V/8)] and int32 counts.

    A token's bit, least significant first, is set if its logit is finite and its request sampled.
    """
    if logits.dim() != 2 or sampled.shape != logits.shape[:1] or sampled.device != logits.device:
        raise ValueError("expected logits of [n, V] and sampled of [n], on one device")
    if not triton_kernels.runs_on(logits.device) or logits.numel() == 0:
        return pack_mask_plainly(logits, sampled)
    from kvsim.kernels.triton_kernels.mask import pack

    mask = logits.new_empty(logits.shape[0], -(-logits.shape[1] // 8), dtype=torch.uint8)
    counts = logits.new_empty(logits.shape[0], dtype=torch.int32)
    with torch.cuda.device(logits.device):
        pack(logits, sampled, mask, counts)
    return mask, counts


def pack_mask_plainly(logits: Tensor, sampled: Tensor) -> tuple[Tensor, Tensor]:
    """The same in plain torch operations, for any device."""
    rows, vocabulary = logits.shape
    kept = torch.isfinite(logits) & (sampled > 0)[:, None]
    bits = torch.nn.functional.pad(kept, (0, -vocabulary % 8)).reshape(rows, -(-vocabulary // 8), 8).view(torch.uint8)
    shifts = torch.arange(8, dtype=torch.uint8, device=logits.device)
    return (bits << shifts).sum(2, dtype=torch.uint8), kept.sum(1, dtype=torch.int32)


def mask_to_host(mask: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Starts the copies and returns at once: synchronise before reading. CPU tensors come back as they are."""
    return mask.to("cpu", non_blocking=True), counts.to("cpu", non_blocking=True)


def mask_to_lists(mask: Tensor, counts: Tensor, sampled: Sequence[int]) -> MaskLists:
    """From a mask on the host. Each request has sampled one token or none."""
    if len(sampled) != len(mask) or not set(sampled) <= {0, 1}:
        raise ValueError("sampled must hold 0 or 1 for each row of the mask")
    # Few bytes are set, so only those are unpacked; rows that did not sample are all zero.
    packed = mask.numpy().ravel()
    set_bytes = np.flatnonzero(packed != 0)
    byte, bit = np.nonzero(np.unpackbits(packed[set_bytes, None], axis=1, bitorder="little"))
    token_ids = (set_bytes[byte] % max(mask.shape[1], 1) * 8 + bit).astype(np.int32)
    offsets = np.cumsum([0, *counts.numpy()[np.flatnonzero(sampled)]], dtype=np.int64)
    return MaskLists(token_ids, offsets, [0, *itertools.accumulate(sampled)])
