"""Multi-head latent attention (MLA), which stores one vector for all heads."""

import itertools

import torch
from torch import Tensor

from kvsim.costs.models.latent import Latent
from kvsim.kernels.layers.attention import attending, storing, unmixed
from kvsim.kernels.layers.attention_plan import Heads
from kvsim.kernels.layers.mixer import Forward, Mixer, Share, norm
from kvsim.kernels.layers.step import Step, padded, power_of_two

_MOST_ABSORBED_TOKENS = 64


class LatentMixer(Mixer):
    """Decodes and short chunks attend to the latents themselves, with the expansion absorbed into their queries and
    results. Longer chunks, and the plain reference, first expand the latents into keys and values.
    """

    def __init__(self, layer: Latent, share: Share) -> None:
        self.span, self.heads, self.query_rank = layer.span, layer.heads // share.tp, padded(layer.query_rank, 16)
        sizes = layer.rank, layer.rotary_size, layer.head_size - layer.rotary_size, layer.value_size
        self.rank, self.rotary_size, self.key_size, self.value_size = (padded(size, 16) for size in sizes)
        queries, outputs = self.heads * (self.key_size + self.rotary_size), self.heads * self.value_size
        self.widths = [self.query_rank or queries, self.rank, self.rotary_size, outputs if layer.gated else 0]
        self.down = share.linear(sum(self.widths), share.width)
        self.query_up = share.linear(queries, self.query_rank) if self.query_rank else None
        self.expansion = share.random(self.heads, self.key_size + self.value_size, self.rank) * self.rank**-0.5
        self.out = share.linear(share.width, outputs)
        self.scale = (self.key_size + self.rotary_size) ** -0.5
        cache = share.random(1, share.slots, self.rank + self.rotary_size).to(share.cache_dtype)
        self.latents, self.rotary_keys = cache.split_with_sizes([self.rank, self.rotary_size], 2)
        super().__init__(share, [cache])

    def prepare(self, step: Step, mixes: bool = True) -> Forward:
        store, normed = step.once(storing, self.rotary_size), norm
        if step.fused:
            from kvsim.kernels.triton_kernels.mixing import norm as normed
        most = 0 if step.plain else _MOST_ABSORBED_TOKENS
        short = len(list(itertools.takewhile(lambda s: s.tokens <= most, step.sequences)))
        ways = [self._absorbed(step, short)] if mixes and short else []
        ways += [self._expanded(step, short)] if mixes and short < len(step.sequences) else []

        def forward(x: Tensor) -> Tensor:
            queries, latents, rotary_keys, gates = self.down(x, step.plain).split_with_sizes(self.widths, 1)
            if self.query_up:
                queries = self.query_up(normed(queries), step.plain)
            queries = queries.view(len(x), self.heads, -1)
            rotary_queries = queries[..., self.key_size :]
            store(rotary_queries, rotary_keys[:, None], normed(latents)[:, None], self.rotary_keys, self.latents)
            parts = [way(queries) for way in ways] or [step.once(unmixed, self.heads, self.value_size)]
            mixed = (torch.cat(parts) if len(parts) > 1 else parts[0]).flatten(1)
            return self.out(mixed * gates.sigmoid() if gates.shape[1] else mixed, step.plain)

        return forward

    def _absorbed(self, step: Step, stop: int) -> Forward:
        shape = Heads(self.heads, 1, power_of_two(self.rank) + self.rotary_size, 0, self.latents.element_size())
        attend, last = step.once(attending, self.span, shape, 0, stop), step.sequences[stop - 1]
        base = step.sequences[0].base
        latents, rotary_keys = self.latents[:, base:], self.rotary_keys[:, base:]
        to_keys, to_values = self.expansion.split_with_sizes([self.key_size, self.value_size], 1)

        def forward(queries: Tensor) -> Tensor:
            plain, rotary = queries[: last.first + last.tokens].split_with_sizes([self.key_size, self.rotary_size], 2)
            mixed = attend(self.scale, _by_head(plain, to_keys), latents, latents, rotary, rotary_keys)
            return _by_head(mixed, to_values.mT)

        return forward

    def _expanded(self, step: Step, start: int) -> Forward:
        shape = Heads(self.heads, self.heads, power_of_two(self.key_size) + self.rotary_size, self.value_size, 2)
        attend = step.once(attending, self.span, shape, start, len(step.sequences))
        first, slots = step.sequences[start].first, slice(step.sequences[start].base, step.sequences[-1].end)

        def forward(queries: Tensor) -> Tensor:
            plain, rotary = queries[first:].split_with_sizes([self.key_size, self.rotary_size], 2)
            latents, rotary_keys = (
                self.caches[0][:, slots].bfloat16().split_with_sizes([self.rank, self.rotary_size], 2)
            )
            expanded = latents[0] @ self.expansion.flatten(0, 1).T
            by_head = expanded.view(len(expanded), self.heads, -1).transpose(0, 1)
            keys, values = by_head.split_with_sizes([self.key_size, self.value_size], 2)
            return attend(self.scale, plain, keys, values, rotary, rotary_keys)

        return forward


def _by_head(x: Tensor, matrices: Tensor) -> Tensor:
    """Multiplies each head of [tokens, heads, size] by its own matrix."""
    out = x.new_empty(*x.shape[:2], matrices.shape[2])
    torch.bmm(x.transpose(0, 1), matrices, out=out.transpose(0, 1))
    return out
