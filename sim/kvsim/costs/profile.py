"""A profile: what `kvsim calibrate` measured on one device, and the cost models fitted to it."""

import itertools
import json
import os
from functools import cached_property
from typing import Annotated, Any, TypeAlias

import msgspec
import numpy as np

from kvsim.costs.context import context_cost
from kvsim.costs.model import KV_ELEMENT_BYTES, Model
from kvsim.costs.models.reader import model_from_fields
from kvsim.costs.step import PS_PER_S, Batch, Curve, StepCost
from kvsim_base.files import check_version, write_text
from kvsim_base.json_files import read_object
from kvsim_base.sources import open_source

FORMAT_VERSION = 2
SWAP_KERNELS = ("tuned", "per-page")
LAYOUTS = ("per-layer", "block-outermost")
DIRECTIONS = ("out", "in")
SLOT_MAPPINGS = ("gpu", "numpy", "torch")

Seconds: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
Rate: TypeAlias = Annotated[float, msgspec.Meta(ge=1, le=1e30)]
Count: TypeAlias = Annotated[int, msgspec.Meta(ge=1, le=1 << 60)]
Chunk: TypeAlias = tuple[int, int]
"""One sequence's part of a step: its cached tokens, and its new ones."""
Decodes: TypeAlias = tuple[int, int, int]
"""Sequences that decode alike: the cached tokens of each, its new ones (1 and its drafts), and their number."""


class Points(msgspec.Struct):
    sizes: list[Count]
    seconds: list[Seconds]

    def __post_init__(self) -> None:
        if not self.sizes or len(self.sizes) != len(self.seconds) or self.sizes != sorted(set(self.sizes)):
            raise ValueError("a curve needs rising sizes, and a time for each")

    def curve(self) -> Curve:
        return Curve(self.sizes, self.seconds)


class StepCurves(msgspec.Struct):
    """The terms of a step's time; `StepCost` says what each covers.

    A recurrent layer's state is part of `decode`, and its scan over a prefill part of `chunk`. Where attention has a
    window, `context_s`, `chunk` and `prefix` are those of a context within it, as `StepCost` takes them.
    """

    dense: Points
    sampling: Points
    decode: Points
    context_s: Seconds
    chunk: Points
    prefix: Points

    def cost(self, model: Model, tp: int = 1, kv_dtype: str = "auto") -> StepCost:
        by_batch = self.dense.curve(), self.sampling.curve(), self.decode.curve()
        context = context_cost(model, tp, kv_dtype)
        window = context.window_tokens, context.window_bytes_share, context.window_flops_share
        return StepCost(*by_batch, self.context_s, self.chunk.curve(), self.prefix.curve(), *window)


class FitError(msgspec.Struct):
    """Of |predicted / measured - 1|."""

    cases: int
    median: float
    worst: float


class HeldOut(msgspec.Struct):
    """A step that was left out of the fit. It consists of `batch` and `decodes`."""

    batch: list[Chunk]
    measured_s: float
    predicted_s: float
    decodes: list[Decodes] = []


def predicted_s(cost: StepCost, chunks: list[Chunk], decodes: list[Decodes]) -> float:
    """The time of a step in which each chunk, and each token of a decode, is sampled from."""
    batch = Batch(cost)
    for cached, tokens in chunks:
        batch.add(cached, tokens, True)
    for cached, tokens, sequences in decodes:
        batch.add_decode(cached, tokens, tokens, sequences)
    return batch.duration_ps() / PS_PER_S


class StepFit(msgspec.Struct, dict=True):
    """One GPU's share of a model's step, without the all-reduce."""

    model: str
    config: dict[str, Any]
    tp: Count
    layers_timed: int
    curves: StepCurves
    held_out: list[HeldOut]
    held_out_error: FitError
    kv_dtype: str = "bf16"
    quantization_file: dict[str, Any] | None = None
    stand_ins: list[str] = []
    """A sentence for each part of the model in whose place something else was timed."""

    def __post_init__(self) -> None:
        if self.kv_dtype not in KV_ELEMENT_BYTES:
            raise ValueError(f"kv_dtype must be one of {', '.join(KV_ELEMENT_BYTES)}")

    @cached_property
    def timed_model(self) -> Model:
        """It is read on first use, which takes a few milliseconds."""
        return model_from_fields(self.model, self.config, self.quantization_file)


class SwapFit(msgspec.Struct):
    """A swap takes fixed_s + pages x page_s + bytes x byte_s."""

    kernel: str
    layout: str
    direction: str
    fixed_s: Seconds
    page_s: Seconds
    byte_s: Seconds
    error: FitError


class MaskFit(msgspec.Struct):
    vocabulary: Count
    by_rows: Points
    """Packing, the copy to the host and the lists, together."""


class Rates(msgspec.Struct):
    flops_per_s: Rate
    memory_bytes_per_s: Rate
    out_bytes_per_s: Rate
    in_bytes_per_s: Rate


class Sample(msgspec.Struct):
    kernel: str
    shape: dict[str, int | str]
    seconds: Annotated[list[float], msgspec.Meta(min_length=1)]

    @property
    def median_s(self) -> float:
        return float(np.median(self.seconds))


class Profile(msgspec.Struct, kw_only=True):
    """What `kvsim calibrate` measured on one device, and the costs fitted to that."""

    format_version: int
    device: str
    device_type: str
    caveat: str
    versions: dict[str, str]
    quick: bool
    calibration_s: float
    memory_bytes: Count
    rates: Rates
    swaps: list[SwapFit]
    slot_mapping: dict[str, Points]
    sampling_mask: MaskFit
    steps: Annotated[list[StepFit], msgspec.Meta(min_length=1)]
    samples: list[Sample]

    def __post_init__(self) -> None:
        swaps = {(fit.kernel, fit.layout, fit.direction) for fit in self.swaps}
        if not swaps >= set(itertools.product(SWAP_KERNELS, LAYOUTS, DIRECTIONS)):
            raise ValueError("a swap fit is missing")
        if not set(self.slot_mapping) >= set(SLOT_MAPPINGS):
            raise ValueError("a slot mapping is missing")

    def save(self, path: str | os.PathLike[str]) -> None:
        """A line for each entry of a list, so that the file is short and still diffs well."""
        fields = []
        for key, value in msgspec.to_builtins(self).items():
            items = ",\n  ".join(map(json.dumps, value)) if isinstance(value, list) else None
            fields.append(f'"{key}": ' + (json.dumps(value) if items is None else f"[\n  {items}\n ]"))
        write_text(path, "{\n " + ",\n ".join(fields) + "\n}\n")


def read_profile(path: str | os.PathLike[str]) -> Profile:
    source = open_source(path)
    fields = read_object(source)
    check_version(source.name, "GPU profile", fields.get("format_version"), FORMAT_VERSION)
    try:
        return msgspec.convert(fields, Profile)
    except msgspec.ValidationError as error:
        raise source.error(f"is not a whole GPU profile ({error}); write one with `kvsim calibrate`") from None
