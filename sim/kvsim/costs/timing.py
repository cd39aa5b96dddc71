"""The times of one setup: a profile's measurements where they apply, and estimates that say so where they do not."""

import dataclasses
import math
from collections.abc import Callable
from typing import ClassVar

import msgspec

from kvsim.costs import all_reduce
from kvsim.costs.gpu import GPUS, Gpu
from kvsim.costs.host import HOSTS, Host
from kvsim.costs.kernel_sets import CALIBRATION, ENGINE
from kvsim.costs.model import KV_ELEMENT_BYTES, Model
from kvsim.costs.profile import Points, Profile, StepCurves, StepFit
from kvsim.costs.roofline import Roofline
from kvsim.costs.step import StepCost

Term = Callable[[int], float]
Traits = Callable[[Model, str], tuple[object, ...]]
"""What decides which kernels a model runs with a KV type, the most telling first."""
_SIZES = sorted({round(2 ** (half / 2)) for half in range(35)})
_STAND_IN = GPUS["h100"]  # lends its host-side times to GPUs that have no profile


class Timing(msgspec.Struct, frozen=True):
    """Gives the step and copy times of one setup, from a profile where it applies and else by estimate."""

    estimate: ClassVar[type[Roofline]] = Roofline

    model: Model
    gpu: Gpu
    tp: int
    kv_dtype: str
    expert_ranks: int = 1
    expert_parallel: bool = False

    @staticmethod
    def profile_of(gpu: Gpu) -> Profile | None:
        return gpu.profile

    def describe(self) -> str:
        profile = self.profile_of(self.gpu)
        if profile is None:
            parts = [
                f"an estimate: the {self.gpu} was not measured, so steps follow a roofline of its datasheet, and "
                f"swaps, slot mapping and the mask are extrapolated from the {_STAND_IN}"
            ]
        else:
            fit = self._nearest(profile, _product_traits)
            parts = [f"fitted to kernels measured on {profile.device}"]
            if not self._is_shape_of(fit):
                parts.append(f"steps are an estimate, extrapolated from {fit.model} at TP {fit.tp}")
        if self.tp > 1:
            source = "follows published timings" if self._all_reduce_is_measured() else "is an estimate"
            parts.append(f"the all-reduce between GPUs {source}")
        if self.expert_parallel and self.model.experts:
            parts.append("expert parallelism is an estimate, which was not checked against a server")
        return "; ".join(parts) + (f". {profile.caveat}" if profile and profile.caveat else "")

    def describe_copies(self) -> str:
        profile = self.profile_of(self.gpu)
        if profile is None:
            return f"an estimate, extrapolated from the {_STAND_IN}"
        return f"fitted to kernels measured on {profile.device}" + (f". {profile.caveat}" if profile.caveat else "")

    def step_cost(self, slot_mapping: str, sampling_mask: bool, host: Host = HOSTS["none"]) -> StepCost:
        experts = self.expert_ranks, self.expert_parallel
        roofline = self.estimate(self.model, self.gpu, self.tp, self.kv_dtype, *experts, ENGINE)
        curves = self._forward(roofline)
        slots_s = self._host_profile.slot_mapping[slot_mapping].curve().at
        curves.dense = _plus(curves.dense, lambda tokens: slots_s(tokens) + roofline.all_reduce(tokens))
        curves.dense = _plus(curves.dense, roofline.expert_exchange)
        curves.sampling = _plus(curves.sampling, lambda rows: host.sampling_s(rows, self.model))
        if sampling_mask:
            mask = self._host_profile.sampling_mask
            mask_s, scale = mask.by_rows.curve().at, self.model.vocabulary / mask.vocabulary
            curves.sampling = _plus(curves.sampling, lambda rows: mask_s(rows) * scale)
        return curves.cost(self.model, self.tp, self.kv_dtype)

    def swap_cost(self, direction: str, kernel: str, layout: str, block_size: int) -> tuple[float, float]:
        """The seconds of a copy, and of each block in it. Each GPU moves its own share over its own link."""
        swaps = self._host_profile.swaps
        fit = next(fit for fit in swaps if (fit.kernel, fit.layout, fit.direction) == (kernel, layout, direction))
        pages_a_layer = 2 if self.model.attention.kv_heads else 1  # a latent is one page, keys and values are two
        pages = pages_a_layer * self.model.attention_layers if layout == "per-layer" else 1
        moved_bytes = block_size * self.model.kv_bytes_per_token(self.tp, self.kv_dtype) / self.tp
        slowdown = 1 if self.profile_of(self.gpu) else _STAND_IN.host_bytes_per_s / self.gpu.host_bytes_per_s
        rates = self._host_profile.rates
        link_s = moved_bytes / (rates.out_bytes_per_s if direction == "out" else rates.in_bytes_per_s)
        # Where the calls, not the link, set the pace of small pages, the fit cannot see the cost of large ones.
        return fit.fixed_s, max(pages * fit.page_s + moved_bytes * fit.byte_s * slowdown, link_s * slowdown)

    @property
    def _host_profile(self) -> Profile:
        profile = self.profile_of(self.gpu) or self.profile_of(_STAND_IN)
        assert profile is not None
        return profile

    def _all_reduce_is_measured(self) -> bool:
        return all_reduce.is_measured(self.gpu, self.tp)

    def _forward(self, target: Roofline) -> StepCurves:
        """An engine's roofline, corrected at each size by how far calibration's is off for the nearest timed shape."""
        profile, terms = self.profile_of(self.gpu), {}
        if profile is None:
            names = ["dense", "sampling", "decode", "chunk", "prefix"]
            terms = {name: Points(_SIZES, list(map(getattr(target, name), _SIZES))) for name in names}
            return StepCurves(context_s=target.prefix(1), **terms)
        products, attention = self._nearest(profile, _product_traits), self._nearest(profile, _attention_traits)
        for fit, names in (products, ["dense", "sampling"]), (attention, ["decode", "chunk", "prefix"]):
            base = self.estimate(fit.timed_model, self.gpu, fit.tp, fit.kv_dtype, kernels=CALIBRATION)
            terms |= {name: _scaled(*(getattr(of, name) for of in (fit.curves, base, target))) for name in names}
        return StepCurves(context_s=attention.curves.context_s * target.prefix(1) / base.prefix(1), **terms)

    def _nearest(self, profile: Profile, traits: Traits) -> StepFit:
        """Finds the measured shape that runs the most alike kernels, and of those the nearest in size."""

        def layer_weights(model: Model, tp: int) -> float:
            return model.active_weights / (model.attention_layers + model.mamba_layers) / tp

        def distance(fit: StepFit) -> tuple[bool, list[bool], float]:
            pairs = zip(traits(fit.timed_model, fit.kv_dtype), traits(self.model, self.kv_dtype), strict=True)
            ratio = layer_weights(fit.timed_model, fit.tp) / layer_weights(self.model, self.tp)
            return not self._is_shape_of(fit), [theirs != ours for theirs, ours in pairs], abs(math.log(ratio))

        namesakes = (fit for fit in profile.steps if fit.model == self.model.name)  # spares reading the other models
        return next(filter(self._is_shape_of, namesakes), None) or min(profile.steps, key=distance)

    def _is_shape_of(self, fit: StepFit) -> bool:
        timed = fit.timed_model
        same = dataclasses.replace(self.model, name=timed.name, tied_embeddings=timed.tied_embeddings) == timed
        return same and self.tp == fit.tp and KV_ELEMENT_BYTES[self.kv_dtype] == KV_ELEMENT_BYTES[fit.kv_dtype]


def _product_traits(model: Model, kv_dtype: str) -> tuple[object, ...]:
    return model.experts > 0, round(math.log2(model.bytes_per_expert_weight)), model.attention.kv_heads > 0


def _attention_traits(model: Model, kv_dtype: str) -> tuple[object, ...]:
    attention = model.attention
    return attention.kv_heads > 0, model.mamba_layers > 0, KV_ELEMENT_BYTES[kv_dtype], attention.head_size


def _scaled(measured: Points, base: Term, target: Term) -> Points:
    ratios = [seconds / base(size) for size, seconds in zip(measured.sizes, measured.seconds, strict=True)]
    beyond = [size for size in _SIZES if size > measured.sizes[-1]]
    sizes, ratios = measured.sizes + beyond, ratios + ratios[-1:] * len(beyond)
    return Points(sizes, [target(size) * ratio for size, ratio in zip(sizes, ratios, strict=True)])


def _plus(points: Points, more: Term) -> Points:
    return Points(points.sizes, [s + max(more(size), 0) for size, s in zip(points.sizes, points.seconds, strict=True)])
