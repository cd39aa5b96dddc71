"""The times of one setup: a profile's measurements where they apply, and estimates that say so where they do not."""

import dataclasses
import math
from collections.abc import Callable

from kvsim.costs.gpu import GPUS, Gpu
from kvsim.costs.model import KV_ELEMENT_BYTES, Model
from kvsim.costs.profile import Points, Profile, StepCurves, StepFit
from kvsim.costs.roofline import Roofline
from kvsim.costs.step import StepCost

Term = Callable[[int], float]
_SIZES = sorted({round(2 ** (half / 2)) for half in range(35)})
_STAND_IN = GPUS["h100"]  # lends its host-side times to GPUs that have no profile


@dataclasses.dataclass(frozen=True)
class Timing:
    """Gives the step and copy times of one setup, from a profile where it applies and else by estimate."""

    model: Model
    gpu: Gpu
    tp: int
    kv_dtype: str
    expert_ranks: int = 1
    detailed: bool = True
    """Whether steps count FP8 products and the traffic of recurrent states."""

    def describe(self) -> str:
        profile = self.gpu.profile
        if profile is None:
            return (
                f"an estimate: the {self.gpu} was not measured, so steps follow a roofline of its datasheet, and "
                f"swaps, slot mapping and the mask are extrapolated from the {_STAND_IN}"
            )
        fit, base = self._nearest(profile)
        parts = [f"fitted to kernels measured on {profile.device}"]
        if not self._is_shape_of(base):
            parts.append(f"steps are an estimate, extrapolated from {fit.model} at TP {fit.tp}")
        if self.tp > 1:
            parts.append("the all-reduce between GPUs is an estimate, extrapolated from link rates")
        return "; ".join(parts) + (f". {profile.caveat}" if profile.caveat else "")

    def describe_copies(self) -> str:
        profile = self.gpu.profile
        if profile is None:
            return f"an estimate, extrapolated from the {_STAND_IN}"
        return f"fitted to kernels measured on {profile.device}" + (f". {profile.caveat}" if profile.caveat else "")

    def step_cost(self, slot_mapping: str, sampling_mask: bool) -> StepCost:
        fp8_products = self.detailed and self.gpu.has_fp8
        roofline = Roofline(self.model, self.gpu, self.tp, self.kv_dtype, self.expert_ranks, fp8_products)
        curves = self._forward(roofline)
        if self.detailed:
            curves.decode = _plus(curves.decode, roofline.states)
        slots_s = self._host_profile.slot_mapping[slot_mapping].curve().at
        curves.dense = _plus(curves.dense, lambda tokens: slots_s(tokens) + roofline.all_reduce(tokens))
        curves.dense = _plus(curves.dense, roofline.expert_exchange)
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
        slowdown = 1 if self.gpu.profile else _STAND_IN.host_bytes_per_s / self.gpu.host_bytes_per_s
        rates = self._host_profile.rates
        link_s = moved_bytes / (rates.out_bytes_per_s if direction == "out" else rates.in_bytes_per_s)
        # Where the calls, not the link, set the pace of small pages, the fit cannot see the cost of large ones.
        return fit.fixed_s, max(pages * fit.page_s + moved_bytes * fit.byte_s * slowdown, link_s * slowdown)

    @property
    def _host_profile(self) -> Profile:
        profile = self.gpu.profile or _STAND_IN.profile
        assert profile is not None
        return profile

    def _forward(self, target: Roofline) -> StepCurves:
        """The roofline, corrected at each size by how far it is off for the nearest shape that was measured."""
        names = ("dense", "sampling", "decode", "chunk", "prefix")
        if self.gpu.profile is None:
            terms = {name: Points(_SIZES, list(map(getattr(target, name), _SIZES))) for name in names}
            return StepCurves(context_s=target.prefix(1), **terms)
        fit, base = self._nearest(self.gpu.profile)
        terms = {name: _scaled(getattr(fit.curves, name), getattr(base, name), getattr(target, name)) for name in names}
        return StepCurves(context_s=fit.curves.context_s * target.prefix(1) / base.prefix(1), **terms)

    def _nearest(self, profile: Profile) -> tuple[StepFit, Roofline]:
        def layer_weights(model: Model, tp: int) -> float:
            return model.active_weights / (model.attention_layers + model.mamba_layers) / tp

        def distance(base: Roofline) -> tuple[bool, float]:
            ratio = layer_weights(base.model, base.tp) / layer_weights(self.model, self.tp)
            return not self._is_shape_of(base), abs(math.log(ratio))

        bases = [(fit, Roofline(fit.timed_model, self.gpu, fit.tp)) for fit in profile.steps]
        return min(bases, key=lambda pair: distance(pair[1]))

    def _is_shape_of(self, base: Roofline) -> bool:
        same = dataclasses.replace(self.model, name=base.model.name, tied_embeddings=False) == base.model
        return same and self.tp == base.tp and KV_ELEMENT_BYTES[self.kv_dtype] == 2


def _scaled(measured: Points, base: Term, target: Term) -> Points:
    ratios = [seconds / base(size) for size, seconds in zip(measured.sizes, measured.seconds, strict=True)]
    beyond = [size for size in _SIZES if size > measured.sizes[-1]]
    sizes, ratios = measured.sizes + beyond, ratios + ratios[-1:] * len(beyond)
    return Points(sizes, [target(size) * ratio for size, ratio in zip(sizes, ratios, strict=True)])


def _plus(points: Points, more: Term) -> Points:
    return Points(points.sizes, [s + max(more(size), 0) for size, s in zip(points.sizes, points.seconds, strict=True)])
