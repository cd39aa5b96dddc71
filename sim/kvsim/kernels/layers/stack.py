"""A few of a model's layers, in their proportions, that together stand for one GPU's share of a whole step."""

import dataclasses
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
from msgspec.structs import replace
from torch import Tensor

from kvsim.costs.model import Model
from kvsim.costs.models.config import Config
from kvsim.costs.models.feed_forward import Experts, Mlp
from kvsim.costs.models.layer import Layer
from kvsim.costs.models.quantization import read_scheme
from kvsim.costs.models.stack import read_stack
from kvsim.kernels.layers.kinds import PARTS, Part, timed_as
from kvsim.kernels.layers.linear import Precision
from kvsim.kernels.layers.mixer import Share, norm
from kvsim.kernels.layers.sampler import Sampler
from kvsim.kernels.layers.step import Sequence, Step


class Room(NamedTuple):
    """What a stack may take."""

    depth: int
    """The copies of the model's commonest layer."""
    slots: int
    seats: int
    most_weights: int | None = None
    """If set, a layer with more weights is timed as a slice, and scaled up."""


class Pass(NamedTuple):
    """Work without any on the host, so a CUDA graph can hold it, and how often a whole step does as much."""

    run: Callable[[], Tensor]
    times: float


class _Kind(NamedTuple):
    layer: Layer
    precision: Precision
    expert_precision: Precision


class Stack:
    """Layers with random weights. Those that stand for equally many of the model's run in one pass, in its order."""

    def __init__(self, model: Model, tp: int, kv_dtype: str, room: Room, device: torch.device) -> None:
        self._room, self._device = room, device
        generator = torch.Generator(device).manual_seed(0)
        precision = _precision(8 * model.bytes_per_head_weight)
        self.share = Share(model.hidden_size, tp, precision, precision, kv_dtype, room.slots, room.seats, generator)
        kinds, self.stand_ins = _kinds(model)
        if kv_dtype in ("fp8_e5m2", "fp8_ds_mla"):
            self.stand_ins.append(f"Plain FP8 KV stands in for {kv_dtype}.")
        layers = tuple((kind.layer, count) for kind, count in kinds.items())
        self.model = dataclasses.replace(model, layers=layers)
        """The model with the layers that are timed in place of its own."""

        self._checked: dict[str, Part | Sampler] = {}
        placed: dict[float, list[tuple[float, Part]]] = {}
        for kind, count in kinds.items():
            layer, slices = self._sliced(kind.layer)
            share = dataclasses.replace(
                self.share, tp=tp * slices, precision=kind.precision, expert_precision=kind.expert_precision
            )
            copies = max(round(count * min(room.depth / max(kinds.values()), 1)), 1)
            parts = [PARTS[type(layer)](layer, share) for _ in range(copies)]
            placed.setdefault(slices * count / copies, []).extend((n / copies, part) for n, part in enumerate(parts))
            self._checked[f"{layer} ({kind.precision})"] = parts[0]
        self._groups = {times: [part for _, part in sorted(own, key=lambda p: p[0])] for times, own in placed.items()}

        self._head_slices = -(-model.head_weights // (tp * room.most_weights)) if room.most_weights else 1
        self._checked["sampling"] = self._sampler = Sampler(model.vocabulary // self._head_slices, self.share)

    def verify(self) -> dict[str, bool]:
        """Says for each kind of layer, and for sampling, whether it agrees with its plain reference."""
        return {name: part.verify() for name, part in self._checked.items()}

    def passes(self, sequences: list[Sequence], hidden: Tensor, mixes: bool = True) -> list[Pass]:
        """Plans a batch's way through the layers. Unless it `mixes`, attention and recurrences are left out."""
        if sequences[-1].end > self._room.slots or len(sequences) > self._room.seats:
            raise ValueError("the batch needs more room than the caches have")
        step = Step(sequences, self._device)
        return [
            Pass(_through(parts, step, hidden[: step.tokens], mixes), times) for times, parts in self._groups.items()
        ]

    def sampling(self, hidden: Tensor) -> Pass:
        return Pass(lambda: self._sampler(hidden), self._head_slices)

    def _sliced(self, layer: Layer) -> tuple[Layer, int]:
        """Divides a layer further than tensor parallelism does, until it is small enough or can be divided no more."""
        most, slices = self._room.most_weights, 1
        if most is None or layer.weights <= most * self.share.tp:
            return layer, slices
        if isinstance(layer, Experts):
            layer = replace(layer, experts=min(layer.experts, 2 * layer.active_experts))
        while layer.weights > most * (ways := self.share.tp * slices) and layer.splits_over(2 * ways):
            if isinstance(layer, Mlp) and layer.inner_size < 64 * ways:
                break
            slices *= 2
        self.stand_ins.append("Slices of the large layers, scaled up, stand in for the whole layers.")
        return layer, slices


def _through(parts: list[Part], step: Step, hidden: Tensor, mixes: bool) -> Callable[[], Tensor]:
    forwards, add_and_norm = [part.prepare(step, mixes) for part in parts], _add_and_norm
    if step.fused:
        from kvsim.kernels.triton_kernels.mixing import add_and_norm

    def run() -> Tensor:
        residual = normed = hidden
        for forward in forwards:
            residual, normed = add_and_norm(residual, forward(normed))
        return normed

    return run


def _add_and_norm(x: Tensor, update: Tensor) -> tuple[Tensor, Tensor]:
    summed = x + update
    return summed, norm(summed)


def _kinds(model: Model) -> tuple[Counter[_Kind], list[str]]:
    """Counts the layers to time, each in the precision of most of its weights, and says which are stand-ins."""
    config = Config(model.name, model.config)
    scheme, kinds, sentences = read_scheme(config, model.quantization_file), Counter[_Kind](), []
    for index, layers in enumerate(read_stack(config)):
        for layer in layers:
            weights = {"linear": Counter[float](), "experts": Counter[float]()}
            for matrix in layer.matrices():
                if matrix.role in weights:
                    weights[matrix.role][scheme.precision(index, layer, matrix).bits] += matrix.weights
            timed, sentence = timed_as(layer)
            kinds[
                _Kind(timed, *(_precision(max(own, key=own.__getitem__, default=16)) for own in weights.values()))
            ] += 1
            sentences.append(sentence)
    for label, _ in model.weights.by_precision:
        if label not in ("16-bit", "FP8"):
            sentences.append(f"{label} weights are timed as the nearer of FP8 and 4-bit integers.")
    return kinds, list(filter(None, sentences))


def _precision(bits: float) -> Precision:
    return "16-bit" if bits > 12 else "fp8" if bits > 6 else "4-bit"
