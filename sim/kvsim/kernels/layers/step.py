"""One step's batch, as the layers see it."""

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from kvsim.costs.profile import Chunk, Decodes
from kvsim.kernels import triton_kernels

PAGE_SLOTS = 16
T = TypeVar("T")


class Sequence(NamedTuple):
    """One sequence's part of a step."""

    first: int
    """The place of its first new token in the batch."""
    tokens: int
    cached: int
    base: int
    """The first of its slots in a KV cache, which are consecutive and start a page."""
    seat: int
    """The place of its recurrent state."""
    decodes: bool
    """Whether its tokens are a decode and its drafts, and not a chunk of a prompt."""

    @property
    def end(self) -> int:
        """The slot after its last."""
        return self.base + self.cached + self.tokens


def lay_out(chunks: Iterable[Chunk], decodes: Iterable[Decodes] = ()) -> list[Sequence]:
    """Gives each sequence its places. As in an engine, decodes come first, and short chunks before long ones."""
    parts = [(tokens, cached, True) for cached, tokens, count in decodes for _ in range(count)]
    parts += sorted((tokens, cached, False) for cached, tokens in chunks)
    sequences, first, base = [], 0, 0
    for seat, (tokens, cached, is_decode) in enumerate(parts):
        sequences.append(Sequence(first, tokens, cached, base, seat, is_decode))
        first, base = first + tokens, base + padded(cached + tokens, PAGE_SLOTS)
    return sequences


class Step:
    """A batch on a device. It is `plain` if it takes torch's own operations, where Triton's would be `fused`."""

    def __init__(self, sequences: list[Sequence], device: torch.device, plain: bool = False) -> None:
        self.sequences, self.device, self.plain = sequences, device, plain
        self.fused = not plain and triton_kernels.runs_on(device)
        self.tokens = sum(sequence.tokens for sequence in sequences)
        self._made: dict[Hashable, Any] = {}

    def once(self, make: Callable[..., T], *arguments: Hashable) -> T:
        """Returns `make(self, *arguments)`, which all layers that ask for the same then share."""
        if (make, arguments) not in self._made:
            self._made[make, arguments] = make(self, *arguments)
        made: T = self._made[make, arguments]
        return made

    @cached_property
    def bases(self) -> NDArray[np.int64]:
        """For each token, the first slot of its sequence."""
        return self._for_each_token([s.base for s in self.sequences])

    @cached_property
    def positions(self) -> NDArray[np.int64]:
        return self._for_each_token([s.cached - s.first for s in self.sequences]) + np.arange(self.tokens)

    def slots(self) -> Tensor:
        return torch.from_numpy(self.bases + self.positions).to(self.device)

    def turns(self, size: int) -> Tensor:
        """For each token, the cosines and then the sines of its rotary embedding."""
        rates = 10_000 ** -(torch.arange(0, size, 2, device=self.device) / size)
        angles = torch.from_numpy(self.positions).to(self.device)[:, None] * rates
        return torch.cat([angles.cos(), angles.sin()], 1)

    def _for_each_token(self, values: list[int]) -> NDArray[np.int64]:
        return np.repeat(np.array(values, np.int64), [s.tokens for s in self.sequences])


def table(rows: ArrayLike, device: torch.device) -> Tensor:
    """Puts whole numbers where a kernel can read them."""
    return torch.from_numpy(np.ascontiguousarray(rows, np.int32)).to(device)


def shared_memory_bytes(device: torch.device) -> int:
    """The most that one program of a kernel may use."""
    return int(torch.cuda.get_device_properties(device).shared_memory_per_block_optin)  # type: ignore[attr-defined]


def padded(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
