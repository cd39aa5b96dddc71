"""Attention layers that store keys and values head by head, over all of a sequence, a sliding window or a chunk."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from kvsim.costs.models.attention import GroupedQuery
from kvsim.costs.models.span import Span
from kvsim.kernels.layers.attention_plan import Heads, Integers, plan
from kvsim.kernels.layers.mixer import Forward, Mixer, Share
from kvsim.kernels.layers.step import Sequence, Step, padded, power_of_two


class GroupedQueryMixer(Mixer):
    """Multi-head or grouped-query attention. Heads are padded so that they are aligned in memory."""

    def __init__(self, layer: GroupedQuery, share: Share) -> None:
        self.span = layer.span
        heads, kv_heads = layer.heads // share.tp, max(layer.kv_heads // share.tp, 1)
        self.size, value_size = padded(layer.head_size, 16), padded(layer.value_size, 16)
        self.shape = Heads(heads, kv_heads, power_of_two(self.size), value_size, share.cache_dtype.itemsize)
        self.widths = [heads * self.size, kv_heads * self.size, kv_heads * value_size]
        self.gates = layer.gate_size // share.tp
        self.qkv = share.linear(sum(self.widths) + padded(self.gates, 16), share.width)
        self.out = share.linear(share.width, heads * value_size)
        keys = share.random(kv_heads, share.slots, self.size).to(share.cache_dtype)
        if share.cache_dtype.itemsize == 1:  # the GPU multiplies FP8 only along the contiguous dimension
            values = share.random(kv_heads, value_size, share.slots).to(share.cache_dtype).mT
        else:
            values = share.random(kv_heads, share.slots, value_size)
        super().__init__(share, [keys, values])

    def prepare(self, step: Step, mixes: bool = True) -> Forward:
        store = step.once(storing, self.size)
        attend = step.once(attending, self.span, self.shape, 0, len(step.sequences)) if mixes else None
        heads, kv_heads, _, value_size, _ = self.shape

        def forward(x: Tensor) -> Tensor:
            projected = self.qkv(x, step.plain)
            parts = projected[:, : sum(self.widths)].split_with_sizes(self.widths, 1)
            q, k, v = (part.view(len(x), n, -1) for part, n in zip(parts, (heads, kv_heads, kv_heads), strict=True))
            store(q, k, v, *self.caches)
            mixed = attend(self.size**-0.5, q, *self.caches) if attend else step.once(unmixed, heads, value_size)
            if self.gates:
                gates = projected.narrow(1, sum(self.widths), self.gates).view(len(x), heads, -1)
                mixed = mixed * (gates if gates.shape[2] == value_size else gates[..., :1]).sigmoid()
            return self.out(mixed.flatten(1), step.plain)

        return forward


def unmixed(step: Step, heads: int, size: int) -> Tensor:
    """Takes the place of a mixer's result. Zeros would not do, since they draw less power."""
    generator = torch.Generator(step.device).manual_seed(0)
    return torch.randn(step.tokens, heads, size, generator=generator, dtype=torch.bfloat16, device=step.device) / 8


def storing(step: Step, rotary_size: int) -> Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], None]:
    """Returns what rotates queries in place, and puts rotated keys and values in their caches."""
    store = _rotate_and_store
    if step.fused:
        from kvsim.kernels.triton_kernels.mixing import rotate_and_store as store
    return partial(store, turns=step.turns(rotary_size), slots=step.slots())


def attending(step: Step, span: Span, shape: Heads, start: int, stop: int) -> Callable[..., Tensor]:
    """Returns the attention of a stretch of the step's sequences. It counts tokens and slots from the first of them."""
    first, base = step.sequences[start].first, step.sequences[start].base
    sequences = [s._replace(first=s.first - first, base=s.base - base) for s in step.sequences[start:stop]]
    if not step.fused:
        return partial(_attend, sequences, span)
    from kvsim.kernels.triton_kernels.attention import attend

    return partial(attend, plan(sequences, _visible(step, span)[first:] - base, shape, step.device))


def _visible(step: Step, span: Span) -> Integers:
    first = np.zeros_like(step.positions)
    if span.chunked:
        first = step.positions // span.limit * span.limit
    elif span.limit:
        first = np.maximum(step.positions + 1 - span.limit, 0)
    return np.column_stack([step.bases + first, step.bases + step.positions])


def _rotate_and_store(
    queries: Tensor, keys: Tensor, values: Tensor, key_cache: Tensor, value_cache: Tensor, turns: Tensor, slots: Tensor
) -> None:
    cos, sin = turns[:, None].chunk(2, 2)

    def rotated(x: Tensor) -> Tensor:
        a, b = x.chunk(2, 2)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], 2)

    queries.copy_(rotated(queries))
    key_cache[:, slots] = rotated(keys).transpose(0, 1).to(key_cache.dtype)
    value_cache[:, slots] = values.transpose(0, 1).to(value_cache.dtype)


def _attend(
    sequences: list[Sequence],
    span: Span,
    scale: float,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    rotary_queries: Tensor | None = None,
    rotary_keys: Tensor | None = None,
) -> Tensor:
    outputs = []
    for s in sequences:
        tokens, slots = slice(s.first, s.first + s.tokens), slice(s.base, s.end)
        grouped = queries[tokens].float().reshape(s.tokens, len(keys), -1, queries.shape[2])
        scores = torch.einsum("tkgd,ksd->tkgs", grouped, keys[:, slots].float())
        if rotary_queries is not None and rotary_keys is not None:
            scores += (rotary_queries[tokens].float() @ rotary_keys[0, slots].float().T).view_as(scores)
        key = torch.arange(s.cached + s.tokens, device=keys.device)
        query = key[s.cached :, None, None, None]
        hidden = key > query
        if span.limit:
            hidden |= key // span.limit < query // span.limit if span.chunked else query - key >= span.limit
        shares = (scores * scale).masked_fill(hidden, -torch.inf).softmax(3)
        outputs.append(torch.einsum("tkgs,ksd->tkgd", shares, values[:, slots].float()).flatten(1, 2))
    return torch.cat(outputs).to(queries.dtype)
