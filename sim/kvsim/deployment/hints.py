"""The hints that a simulation's requests carry: the trace's own, or those that --hints derives from its future."""

import dataclasses
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from kvsim.config.settings import Settings
from kvsim_traces.attributes import ABSENT, ATTRIBUTES, HINTS, Attribute
from kvsim_traces.next_turns import next_turn
from kvsim_traces.trace import NS_PER_S, Trace
from kvsim_traces.waits import awaited_calls, recorded_ns

Numbers: TypeAlias = NDArray[np.float64]
"""One for each request, and NaN where it has none."""
_LONGEST_S = 1e12  # its millionths still fit 64 bits


def with_hints(trace: Trace, settings: Settings) -> Trace:
    """Returns the trace with its hints in simulated seconds. Derived hints replace all of its own.

    Call it before --limit cuts the trace: a client does not fall silent because the replay stops.
    """
    if settings.hints is None:
        hints = {name: np.array(trace.attributes[name].values(), float) for name in _own_durations(trace)}
        kept = dict(trace.attributes)
    else:
        derived = _derived(trace, settings, settings.hints.error)
        hints = {name: derived[name] for name in settings.hints.attributes}
        kept = {name: attribute for name, attribute in trace.attributes.items() if name not in HINTS}
    scaled = {name: _attribute(name, values, settings.speedup) for name, values in hints.items()}
    return dataclasses.replace(trace, attributes=kept | scaled) if scaled else trace


def hints_key(settings: Settings) -> object:
    """What `with_hints` depends on, besides the trace and --speedup."""
    return settings.hints and (settings.hints, settings.seed, settings.mode)


def error_factors(requests: int, error: float, seed: int) -> dict[str, Numbers]:
    """For each derived duration, what a request's true pause is multiplied by. Later requests change no earlier one."""
    # RandomState is the generator whose numbers NumPy keeps the same from release to release.
    factors = error ** np.random.RandomState(seed % 2**32).standard_normal(requests)
    return {"resume_in_s": factors, "retention_s": factors * 2 * error**2}  # long enough for 98% of the returns


def _own_durations(trace: Trace) -> list[str]:
    return [name for name in HINTS if name in trace.attributes and ATTRIBUTES[name].is_duration]


def _derived(trace: Trace, settings: Settings, error: float) -> dict[str, Numbers]:
    pauses_s, factors = _pauses_s(trace, settings.mode), error_factors(len(trace), error, settings.seed)
    announced_s, is_last = pauses_s * factors["resume_in_s"], np.isnan(pauses_s)
    # The sooner a conversation returns the higher its priority, which stays above the default of 35.
    priority = np.clip(100 - 4 * np.log2(1 + announced_s), 36, 100)
    return {
        "resume_in_s": announced_s,
        "is_last_turn": is_last.astype(float),
        "retention_priority": np.where(is_last, 0, priority),
        "retention_s": pauses_s * factors["retention_s"],
    }


def _pauses_s(trace: Trace, mode: str) -> Numbers:
    """The true time to each request's next turn: from its end in a closed loop, and otherwise from its arrival."""
    turn = next_turn(trace)
    pause_ns = trace.arrival_ns[turn] - trace.arrival_ns
    if mode == "serving" and (trace.delay_ns >= 0).any():
        awaited, delay_ns = awaited_calls(trace), trace.delay_ns[turn]
        # A turn that also waits for subagents comes when the simulation lets it. The trace's own times are the guess.
        is_direct = [awaited[later] == [request] for request, later in enumerate(turn.tolist())]
        from_end_ns = np.where(is_direct, delay_ns, np.maximum(pause_ns - recorded_ns(trace), delay_ns))
        pause_ns = np.where(delay_ns >= 0, from_end_ns, pause_ns)
    return np.where(turn >= 0, np.maximum(pause_ns, 0) / NS_PER_S, np.nan)


def _attribute(name: str, values: Numbers, speedup: float) -> Attribute:
    declared = ATTRIBUTES[name]
    if declared.is_duration:
        values = np.minimum(values / speedup, _LONGEST_S)
    whole = np.rint(np.nan_to_num(values) * (10**6 if declared.is_decimal else 1)).astype(np.int64)
    return Attribute(np.where(np.isnan(values), ABSENT, whole), is_decimal=declared.is_decimal)
