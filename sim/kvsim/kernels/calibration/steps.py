"""Times whole steps of one model shape, fits the step-time curves, and tests them on batches left out of the fit."""

import statistics

import torch

from kvsim.costs.model import KV_ELEMENT_BYTES, Model
from kvsim.costs.profile import HeldOut, Points, StepCurves, StepFit, predicted_s
from kvsim.kernels.calibration.batches import Case, Design, Limits, held_out_cases
from kvsim.kernels.calibration.bench import Bench, rounded
from kvsim.kernels.calibration.fitting import fit_error
from kvsim.kernels.layers.stack import Pass, Room, Stack
from kvsim.kernels.layers.step import lay_out, power_of_two
from kvsim_base.errors import InputError

_DEPTH = 4  # enough that no layer's weights or KV stay in the GPU's cache until its next turn
_MOST_CPU_WEIGHTS = 1 << 22


def can_time(bench: Bench, kv_dtype: str) -> bool:
    return KV_ELEMENT_BYTES[kv_dtype] > 1 or not bench.on_gpu or torch.cuda.get_device_capability() >= (8, 9)


def check_measurable(bench: Bench, model: Model, tp: int, kv_dtype: str) -> None:
    model.check_parallelism(tp)
    if not can_time(bench, kv_dtype):
        raise InputError(f"this GPU cannot multiply the FP8 KV of {model}; pass --kv-dtype bf16")


@torch.inference_mode()
def verify(bench: Bench, model: Model, tp: int, kv_dtype: str) -> None:
    """Checks one layer of each kind, and the sampler, against their plain references."""
    room = Room(1, slots=4096, seats=8, most_weights=bench.size(None, _MOST_CPU_WEIGHTS))
    for name, is_right in Stack(model, tp, kv_dtype, room, bench.device).verify().items():
        bench.verify(f"{model}'s {name}", is_right)


def fit_steps(bench: Bench, model: Model, tp: int, kv_dtype: str) -> StepFit:
    limits, room = _extent(bench, model, tp, kv_dtype)
    stack = Stack(model, tp, kv_dtype, room, bench.device)
    design, tests = Design(limits, bench.quick or not bench.on_gpu), held_out_cases(limits, 2 if bench.quick else 10)
    seconds = _measure(bench, stack, design.cases() + tests)
    curves = _fit(design, seconds, stack)
    cost, held_out = curves.cost(stack.model, tp, kv_dtype), []
    for case in tests:
        chunks, decodes = list(case.chunks), list(case.decodes)
        held_out.append(HeldOut(chunks, rounded(seconds[case]), rounded(predicted_s(cost, chunks, decodes)), decodes))
    return StepFit(
        model=model.name,
        config=model.config,
        quantization_file=model.quantization_file,
        tp=tp,
        kv_dtype=kv_dtype,
        stand_ins=list(dict.fromkeys(stack.stand_ins)),
        layers_timed=room.depth,
        curves=curves,
        held_out=held_out,
        held_out_error=fit_error([case.predicted_s for case in held_out], [case.measured_s for case in held_out]),
    )


def _extent(bench: Bench, model: Model, tp: int, kv_dtype: str) -> tuple[Limits, Room]:
    """Sizes the batches and the stack. The weights take up to a third of a GPU, and each cache about a fortieth."""
    if not bench.on_gpu:
        limits = Limits(32, 8, 1024) if bench.quick else Limits(256, 16, 4096)
        return limits, Room(1, limits.slots, limits.sequences, _MOST_CPU_WEIGHTS)
    memory_bytes = torch.cuda.get_device_properties(bench.device).total_memory * tp
    cached = model.cached_layers(tp, kv_dtype)
    slots = power_of_two(int(memory_bytes / 64 / max(kept.bytes_per_token for kept in cached)))
    slots = min(max(slots, 1 << 16), 1 << 20)
    seats = power_of_two(int(memory_bytes / 64 / max(1, *(kept.state_bytes for kept in cached))))
    limits = Limits(8192, min(max(seats, 16), slots // 128, 1024), slots)
    layer_bytes = model.weight_bytes / max(count for _, count in model.layers)
    return limits, Room(min(max(int(memory_bytes / 3 / layer_bytes), 1), _DEPTH), slots, limits.sequences)


def _measure(bench: Bench, stack: Stack, cases: list[Case]) -> dict[Case, float]:
    """Returns the time of each case in the whole model."""
    cases = sorted(dict.fromkeys(cases), key=lambda case: case.tokens or case.sampled_rows)
    hidden = stack.share.random(cases[-1].tokens, stack.share.width)

    def passes_of(case: Case) -> list[Pass]:
        layers = stack.passes(lay_out(case.chunks, case.decodes), hidden, case.mixes) if case.tokens else []
        return [*layers, stack.sampling(hidden[: case.sampled_rows])] if case.sampled_rows else layers

    passes = list(map(passes_of, cases))
    timed = bench.sweep_s([[one.run for one in own] for own in passes])
    return {
        case: sum(one.times * one_s for one, one_s in zip(own, own_s, strict=True))
        for case, own, own_s in zip(cases, passes, timed, strict=True)
    }


def _fit(design: Design, seconds: dict[Case, float], stack: Stack) -> StepCurves:
    """Attention's cost is what it adds to a whole step: alone, it would find its KV in the GPU's cache."""
    # `StepCost` takes off what windows save, so that is put back here. In this one a chunk would cost 1 without them.
    zero, one = Points([1], [0.0]), Points([1], [1.0])
    unit = StepCurves(zero, zero, zero, 1.0, one, zero).cost(stack.model, stack.share.tp, stack.share.kv_dtype)

    def added_s(case: Case) -> float:
        return seconds[case] - seconds[design.dense[case.tokens]]

    def unwindowed_s(case: Case) -> float:
        return max(added_s(case), 0.0) / unit.prefill_s(*case.chunks[0])

    def read_tokens(case: Case) -> float:
        context, _, count = case.decodes[0]
        read_ps = context * unit.full_context_ps + min(context, unit.window_tokens) * unit.window_context_ps
        return count * read_ps / (unit.full_context_ps + unit.window_context_ps)

    slopes = ((seconds[b] - seconds[a]) / (read_tokens(b) - read_tokens(a)) for a, b in design.short_and_long)
    context_s = rounded(max(statistics.median(slopes), 0.0))
    chunk = {n: unwindowed_s(case) for n, case in design.fresh.items()}
    return StepCurves(
        dense=_points({n: seconds[case] for n, case in design.dense.items()}),
        sampling=_points({n: seconds[case] for n, case in design.sampling.items()}),
        decode=_points({n: added_s(case) - read_tokens(case) * context_s for n, case in design.decode.items()}),
        context_s=context_s,
        chunk=_points(chunk),
        prefix=_points({n: (unwindowed_s(case) - chunk[n]) / case.chunks[0][0] for n, case in design.cached.items()}),
    )


def _points(seconds: dict[int, float]) -> Points:
    return Points(list(seconds), [rounded(max(value, 0.0)) for value in seconds.values()])
