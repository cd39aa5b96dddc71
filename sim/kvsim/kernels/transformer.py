"""A real engine step: a few layers in one GPU's share of a model's shape, with random bf16 weights."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from kvsim.costs.model import Model
from kvsim.costs.profile import Chunk
from kvsim.kernels import triton_kernels


class _Layer(NamedTuple):
    qkv: Tensor
    out: Tensor
    gate_up: Tensor
    down: Tensor
    kv: Tensor  # [slots, 2, KV heads, head size]; a sequence's slots are consecutive


class Transformer:
    """Executes real engine steps on a few layers in one GPU's share of a model's shape."""

    def __init__(self, model: Model, tp: int, layers: int, slots: int, device: torch.device) -> None:
        self.device = device
        self.heads, self.kv_heads = model.attention.heads // tp, max(model.attention.kv_heads // tp, 1)
        self.head_size, self.width = model.attention.head_size, model.hidden_size
        self._generator = torch.Generator(device).manual_seed(0)
        inner = model.mlp_weights // (3 * model.mlp_layers * self.width * tp)
        self._norm = torch.ones(self.width, dtype=torch.bfloat16, device=device)
        self._head = self._weight(model.vocabulary // tp // 64 * 64 or 64, self.width)
        self.layers = [
            _Layer(
                self._weight((self.heads + 2 * self.kv_heads) * self.head_size, self.width),
                self._weight(self.width, self.heads * self.head_size),
                self._weight(2 * inner, self.width),
                self._weight(self.width, inner),
                self.random(slots, 2, self.kv_heads, self.head_size),
            )
            for _ in range(layers)
        ]

    def random(self, *shape: int) -> Tensor:
        return torch.randn(*shape, generator=self._generator, dtype=torch.bfloat16, device=self.device)

    def step(
        self, batch: Sequence[Chunk], hidden: Tensor, attention: bool = True, plain: bool = False
    ) -> Callable[[], Tensor]:
        """Prepares a batch, and returns its pass through the layers: no host work, so a CUDA graph can hold it.

        `plain` takes torch's own operations even where Triton is present.
        """
        firsts = itertools.accumulate((tokens for _, tokens in batch), initial=0)
        bases = itertools.accumulate((cached + tokens for cached, tokens in batch), initial=0)
        sequences = [(first, n, cached, base) for (cached, n), first, base in zip(batch, firsts, bases, strict=False)]
        if sum(map(sum, batch)) > len(self.layers[0].kv):
            raise ValueError("the batch needs more slots than the cache has")
        positions = torch.tensor([cached + i for cached, tokens in batch for i in range(tokens)], device=self.device)
        slots = positions + torch.tensor([s[3] for s in sequences for _ in range(s[1])], device=self.device)
        angles = positions[:, None] * 10_000 ** -(
            torch.arange(0, self.head_size, 2, device=self.device) / self.head_size
        )
        turns = torch.cat([angles.cos(), angles.sin()], 1)

        gate: Callable[[Tensor], Tensor] = _gate
        store: Callable[[Tensor, Tensor, Tensor, Tensor], None] = _rotate_and_store
        attend: Callable[[Tensor, Tensor], Tensor] = lambda qkv, kv: _attend(qkv, kv, sequences)  # noqa: E731
        if not plain and triton_kernels.runs_on(self.device):
            from kvsim.kernels.triton_kernels import layer as fused
            from kvsim.kernels.triton_kernels.attention import AttentionPlan

            gate, store = fused.gate, fused.rotate_and_store
            attend = AttentionPlan(sequences, self.heads, self.kv_heads, self.device).attend

        def forward() -> Tensor:
            x = hidden
            for layer in self.layers:
                qkv = (self._normed(x) @ layer.qkv.T).view(len(x), -1, self.head_size)
                store(qkv, turns, slots, layer.kv)
                mixed = attend(qkv, layer.kv) if attention else qkv[:, : self.heads]
                x = x + mixed.flatten(1) @ layer.out.T
                x = x + gate(self._normed(x) @ layer.gate_up.T) @ layer.down.T
            return x

        return forward

    def sample(self, hidden: Tensor) -> Tensor:
        """The output head, and the greedy choice of a token for each row."""
        return (self._normed(hidden) @ self._head.T).argmax(1)

    def _weight(self, rows: int, columns: int) -> Tensor:
        return self.random(rows, columns).mul_(columns**-0.5)

    def _normed(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, (self.width,), self._norm, eps=1e-5)


def _gate(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.chunk(2, 1)
    return functional.silu(gate) * up


def _rotate_and_store(qkv: Tensor, turns: Tensor, slots: Tensor, kv: Tensor) -> None:
    kv_heads = kv.shape[2]
    cos, sin = turns[:, None].chunk(2, 2)
    a, b = qkv[:, :-kv_heads].chunk(2, 2)
    qkv[:, :-kv_heads] = torch.cat([a * cos - b * sin, b * cos + a * sin], 2)
    kv[slots] = qkv[:, -2 * kv_heads :].reshape(len(qkv), *kv.shape[1:])


def _attend(qkv: Tensor, kv: Tensor, sequences: list[tuple[int, int, int, int]]) -> Tensor:
    outputs = []
    for first, tokens, cached, base in sequences:
        queries = qkv[first : first + tokens, : -2 * kv.shape[2]].transpose(0, 1)
        keys, values = kv[base : base + cached + tokens].permute(1, 2, 0, 3)
        visible = torch.ones(tokens, cached + tokens, dtype=torch.bool, device=kv.device).tril(cached)
        mixed = functional.scaled_dot_product_attention(
            queries[None], keys[None], values[None], visible, enable_gqa=True
        )
        outputs.append(mixed[0].transpose(0, 1))
    return torch.cat(outputs)
