"""A gated delta net, in the sizes of any recurrent layer."""

import math
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from kvsim.costs.models.recurrent import Recurrent
from kvsim.kernels.layers.attention import unmixed
from kvsim.kernels.layers.mixer import Forward, Mixer, Share, norm
from kvsim.kernels.layers.step import Step, padded, power_of_two

_TAPS = 4
_VALUE_SIZE = 128


class DeltaNetMixer(Mixer):
    """Its state, its convolution and its projections are as large as those of the layer."""

    def __init__(self, layer: Recurrent, share: Share) -> None:
        key_size, values = max(power_of_two(layer.state_size), 16), layer.ssm_elements // layer.state_size // share.tp
        value_size = min(max(power_of_two(values), 16), _VALUE_SIZE)
        heads = math.ceil(values / value_size)
        keys = (
            layer.convolution_elements // (_TAPS - 1) // share.tp - values if layer.convolution_elements else 2 * values
        )
        key_heads = math.gcd(max(round(keys / (2 * key_size)), 1), heads)
        channels = 2 * key_heads * key_size + heads * value_size
        self.widths = [channels, heads * value_size, 2 * heads]
        rows = max(sum(self.widths), layer.weights // (share.width * share.tp) - heads * value_size)
        self.into, self.out = share.linear(padded(rows, 64), share.width), share.linear(share.width, heads * value_size)
        self.taps = share.random(_TAPS, channels).float() / 2
        self.histories = share.random(share.seats, _TAPS - 1, channels)
        state_dtype = torch.float32 if layer.ssm_element_bytes == 4 else torch.bfloat16
        self.states = share.random(share.seats, heads, value_size, key_size).div_(8).to(state_dtype)
        super().__init__(share, [self.histories, self.states])

    def prepare(self, step: Step, mixes: bool = True) -> Forward:
        recurrence, gated_norm = step.once(_recurrence), _gated_norm
        if step.fused:
            from kvsim.kernels.triton_kernels.mixing import gated_norm

        def forward(x: Tensor) -> Tensor:
            qkv, output_gates, gates = self.into(x, step.plain)[:, : sum(self.widths)].split_with_sizes(self.widths, 1)
            qkv = recurrence.convolve(qkv, self.taps, self.histories)
            mixed = recurrence.scan(qkv, gates, self.states) if mixes else step.once(unmixed, *self.states.shape[1:3])
            return self.out(gated_norm(mixed, output_gates).flatten(1), step.plain)

        return forward


class _Recurrence(Protocol):
    def convolve(self, x: Tensor, taps: Tensor, histories: Tensor) -> Tensor: ...

    def scan(self, qkv: Tensor, gates: Tensor, states: Tensor) -> Tensor: ...


def _recurrence(step: Step) -> _Recurrence:
    if not step.fused:
        return _TokenByToken(step)
    from kvsim.kernels.triton_kernels.recurrence import RecurrencePlan

    return RecurrencePlan(step.sequences, step.device)


class _TokenByToken:
    """The plain reference."""

    def __init__(self, step: Step) -> None:
        self._sequences = step.sequences

    def convolve(self, x: Tensor, taps: Tensor, histories: Tensor) -> Tensor:
        outputs = []
        for s in self._sequences:
            inputs = torch.cat([histories[s.seat], x[s.first : s.first + s.tokens]])
            outputs.append((inputs.unfold(0, _TAPS, 1) * taps.T).sum(2))
            histories[s.seat] = inputs[s.tokens :]
        return functional.silu(torch.cat(outputs)).to(x.dtype)

    def scan(self, qkv: Tensor, gates: Tensor, states: Tensor) -> Tensor:
        _, heads, value_size, key_size = states.shape
        values = qkv[:, -heads * value_size :].float().view(len(qkv), heads, value_size, 1)
        units = functional.normalize(qkv[:, : -heads * value_size].float().view(len(qkv), 2, -1, key_size, 1), dim=3)
        queries, keys = units.repeat_interleave(heads // units.shape[2], 2).unbind(1)
        fades, strengths = gates.float()[..., None, None].chunk(2, 1)
        fades, strengths = (-functional.softplus(fades) / 16).exp(), strengths.sigmoid()
        outputs = []
        for s in self._sequences:
            state = states[s.seat].float()
            for t in range(s.first, s.first + s.tokens):
                state = state * fades[t]
                state = state + strengths[t] * (values[t] - state @ keys[t]) * keys[t].mT
                outputs.append(state @ queries[t])
            states[s.seat] = state
        return torch.stack(outputs)[..., 0].to(qkv.dtype)


def _gated_norm(mixed: Tensor, gates: Tensor) -> Tensor:
    return norm(mixed) * functional.silu(gates).view(mixed.shape)
