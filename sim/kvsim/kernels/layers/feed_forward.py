"""One GPU's share of an MLP, or of a mixture of experts."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional

from kvsim.costs.models.feed_forward import Experts, Mlp
from kvsim.kernels import triton_kernels
from kvsim.kernels.layers.linear import make_linear
from kvsim.kernels.layers.weights import BlockFp8Weights, Precision, make_weights

# Where two sums differ in their last bit, FP8 may round them an eighth apart. On an H100 that makes right
# FP8 layers differ from their references by up to 2% on average, and by 8% for the worst of 5,000 tokens.
_MEAN_TOLERANCE = 0.03
_TOKEN_TOLERANCE = 0.25


class FeedForward(ABC):
    """Takes normed bf16 [tokens, width] to the same shape, with no host work, so a CUDA graph can hold it."""

    def __init__(self, width: int, generator: torch.Generator) -> None:
        self.width, self.device = width, generator.device

    @abstractmethod
    def __call__(self, x: Tensor, plain: bool = False) -> Tensor:
        """`plain` takes torch's own operations even where Triton is present."""

    def verify(self) -> bool:
        """Whether the kernels agree with the plain reference, on average and for every token, from small batches up."""
        generator = torch.Generator(self.device).manual_seed(self.width)  # not the seed of the weights
        errors = []
        for tokens in (1, 27, 100, 250, 700, 1500, 5000) if self.device.type == "cuda" else (3,):
            x = torch.randn(tokens, self.width, generator=generator, dtype=torch.bfloat16, device=self.device)
            fast, plain = self(x).float(), self(x, plain=True).float()
            errors.append(torch.linalg.vector_norm(fast - plain, dim=1) / torch.linalg.vector_norm(plain, dim=1))
        return bool(torch.cat(errors).mean() < _MEAN_TOLERANCE and torch.cat(errors).max() < _TOKEN_TOLERANCE)


class DenseMlp(FeedForward):
    """Two products around an activation."""

    def __init__(self, width: int, inner: int, gated: bool, precision: Precision, generator: torch.Generator) -> None:
        super().__init__(width, generator)
        self.gated = gated
        self.up = make_linear(2 * inner if gated else inner, width, precision, generator)
        self.down = make_linear(width, inner, precision, generator)

    def __call__(self, x: Tensor, plain: bool = False) -> Tensor:
        up = self.up(x, plain)
        if plain or not triton_kernels.runs_on(self.device):
            return self.down(_activated(up, self.gated), plain)
        from kvsim.kernels.triton_kernels.activations import activate

        return self.down(activate(up, self.gated), plain)


class RoutedExperts:
    """Sends each token through the experts with its highest logits, and sums their outputs by the softmax of those."""

    def __init__(self, layer: Experts, tp: int, precision: Precision, generator: torch.Generator) -> None:
        self.active, self.gated = layer.active_experts, layer.gated
        width, inner = layer.latent_size or layer.width, _share(layer.inner_size, tp)
        rows = 2 * inner if layer.gated else inner
        self.up = make_weights(layer.experts, rows, width, precision, generator, BlockFp8Weights)
        self.down = make_weights(layer.experts, width, inner, precision, generator, BlockFp8Weights)

    def __call__(self, x: Tensor, logits: Tensor, plain: bool = False) -> Tensor:
        if plain or not triton_kernels.runs_on(x.device):
            return self._plain(x, logits)
        from kvsim.kernels.triton_kernels.products import apply_experts

        return apply_experts(x, logits, self.up, self.down, self.active, self.gated)

    def _plain(self, x: Tensor, logits: Tensor) -> Tensor:
        # The sort is stable so that, as in the kernel, the first of two equal logits wins.
        best, chosen = (ranked[:, : self.active] for ranked in logits.float().sort(descending=True, stable=True))
        shares = best.softmax(1)
        out = torch.zeros_like(x, dtype=torch.float32)
        for expert in sorted(set(chosen.flatten().tolist())):
            tokens, ranks = torch.where(chosen == expert)
            inner = _activated(self.up.multiply(x[tokens], expert), self.gated)
            out[tokens] += shares[tokens, ranks, None] * self.down.multiply(inner, expert)
        return out.to(x.dtype)


class MixtureOfExperts(FeedForward):
    """A router, the routed experts between their latent projections if any, and the shared experts."""

    def __init__(
        self, layer: Experts, tp: int, precision: Precision, expert_precision: Precision, generator: torch.Generator
    ) -> None:
        super().__init__(layer.width, generator)
        self.router = make_linear(layer.experts, layer.width, "16-bit", generator)
        self.routed = RoutedExperts(layer, tp, expert_precision, generator)
        self.latent = self.shared = None
        if layer.latent_size:
            self.latent = (
                make_linear(layer.latent_size, layer.width, precision, generator),
                make_linear(layer.width, layer.latent_size, precision, generator),
            )
        if layer.shared_size:
            self.shared = DenseMlp(layer.width, _share(layer.shared_size, tp), layer.gated, precision, generator)

    def __call__(self, x: Tensor, plain: bool = False) -> Tensor:
        logits = self.router(x)
        if self.latent:
            narrow, widen = self.latent
            out = widen(self.routed(narrow(x, plain), logits, plain), plain)
        else:
            out = self.routed(x, logits, plain)
        return out.add_(self.shared(x, plain)) if self.shared else out


def make_feed_forward(
    layer: Mlp, tp: int, precision: Precision, expert_precision: Precision, generator: torch.Generator
) -> FeedForward:
    """With random weights, on the generator's device. `expert_precision` is that of the routed experts alone."""
    if isinstance(layer, Experts):
        return MixtureOfExperts(layer, tp, precision, expert_precision, generator)
    return DenseMlp(layer.width, _share(layer.inner_size, tp), layer.gated, precision, generator)


def _share(inner_size: int, tp: int) -> int:
    """One GPU's part of an inner size, padded so that its rows are aligned in memory."""
    return math.ceil(inner_size / tp / 32) * 32


def _activated(up: Tensor, gated: bool) -> Tensor:
    """SwiGLU, where each gate lies beside the value that it gates, or else the squared ReLU."""
    wide = up.float()
    return (functional.silu(wide[:, ::2]) * wide[:, 1::2] if gated else wide.relu().square()).to(up.dtype)
