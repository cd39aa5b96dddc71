"""What attention and recurrent layers have in common: they mix a sequence's tokens, and keep something of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from kvsim.costs.model import KV_ELEMENT_BYTES
from kvsim.kernels.layers.linear import Linear, Precision, make_linear
from kvsim.kernels.layers.step import Sequence, Step, lay_out

Forward = Callable[[Tensor], Tensor]
"""Takes normed bf16 [tokens, width] to the same shape, with no host work, so a CUDA graph can hold it."""

# Of a token's output. One rounding to FP8 is off by up to a sixteenth, and a mixer has several.
_TOLERANCE, _FP8_TOLERANCE = 0.04, 0.15


@dataclass(frozen=True)
class Share:
    """How one GPU holds a layer."""

    width: int
    tp: int
    precision: Precision
    expert_precision: Precision
    kv_dtype: str
    slots: int
    """The tokens that a KV cache holds."""
    seats: int
    """The sequences that have a recurrent state."""
    generator: torch.Generator

    @property
    def cache_dtype(self) -> torch.dtype:
        return torch.float8_e4m3fn if KV_ELEMENT_BYTES[self.kv_dtype] == 1 else torch.bfloat16

    def linear(self, rows: int, columns: int) -> Linear:
        return make_linear(rows, columns, self.precision, self.generator)

    def random(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, dtype=torch.bfloat16, device=self.generator.device)


class Mixer(ABC):
    """One GPU's share of a layer, with random weights and a cache that is full of random contents."""

    def __init__(self, share: Share, caches: list[Tensor]) -> None:
        self.share, self.caches = share, caches

    @abstractmethod
    def prepare(self, step: Step, mixes: bool = True) -> Forward:
        """Plans a batch, and returns its pass. Unless it `mixes`, only the work on each token is done."""

    def verify(self) -> bool:
        """Whether prompts that go on as decodes, drafts and chunks end as they do whole, with torch's operations."""
        scale = 10 if self.share.generator.device.type == "cuda" else 1
        decodes = [(61 * scale, 1, 1), (2, 1, 1), (30 * scale, 2, 1), (17, 4, 1)]
        batch = lay_out([(40 * scale, 9), (0, 14 * scale), (21 * scale, 15 * scale)], decodes)
        has_fp8 = self.share.precision == "fp8" or any(cache.element_size() == 1 for cache in self.caches)
        return self._worst_error(batch) <= (_FP8_TOLERANCE if has_fp8 else _TOLERANCE)

    def _worst_error(self, batch: list[Sequence]) -> float:
        device = self.share.generator.device
        prompts = [self.share.random(s.cached + s.tokens, self.share.width) for s in batch]

        def run(stretches: list[tuple[int, int]], plain: bool = False) -> Tensor:
            sequences, first = [], 0
            for s, (start, end) in zip(batch, stretches, strict=True):
                if end > start:
                    decodes = s.decodes and start > 0
                    sequences.append(s._replace(first=first, tokens=end - start, cached=start, decodes=decodes))
                    first += end - start
            x = torch.cat([prompt[start:end] for prompt, (start, end) in zip(prompts, stretches, strict=True)])
            return self.prepare(Step(sequences, device, plain))(x).float()

        before = [cache.clone() for cache in self.caches]
        whole = run([(0, len(prompt)) for prompt in prompts], plain=True)
        for cache, contents in zip(self.caches, before, strict=True):
            cache.copy_(contents)
        old, new = run([(0, s.cached) for s in batch]), run([(s.cached, s.cached + s.tokens) for s in batch])
        is_new = torch.cat([torch.arange(s.cached + s.tokens, device=device) >= s.cached for s in batch])
        expected = torch.cat([whole[~is_new], whole[is_new]])
        return float(((torch.cat([old, new]) - expected).norm(dim=1) / expected.norm(dim=1)).max())


def norm(x: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], eps=1e-5)
