"""Puts together the explanation of one simulation."""

from collections.abc import Iterable

from kvsim.analysis.explanation.misses import missed_tokens
from kvsim.analysis.explanation.one_request import describe_request
from kvsim.config.settings import Settings
from kvsim.results.explanation.diagnosis import Diagnosis
from kvsim.simulation.metrics import first_counted
from kvsim.simulation.result import Failure, Result
from kvsim.sweep.runner import Runner
from kvsim_base.errors import InputError
from kvsim_base.garbage import gc_paused
from kvsim_base.notes import Note
from kvsim_base.progress import ProgressMeter
from kvsim_traces.breaks import find_breaks
from kvsim_traces.trace import Trace


def simulate_and_diagnose(
    whole: Trace, settings: Settings, request: int | None, shows_progress: bool, notes: Iterable[Note]
) -> Diagnosis:
    trace = whole.head(settings.limit)
    if request is not None and request >= len(trace):
        raise InputError(f"--request {request}: requests count from 0 in order of arrival; give 0 to {len(trace) - 1}")
    with ProgressMeter("Simulating", shows_progress) as meter:
        result = Runner(trace, request).attempt(settings, lambda done: meter.update(done / len(trace)))
    if isinstance(result, Failure):
        raise InputError(result.message)
    return diagnose(whole, result, request, notes)


def diagnose(whole: Trace, result: Result, request: int | None = None, notes: Iterable[Note] = ()) -> Diagnosis:
    trace = whole.head(result.settings.limit)
    with gc_paused():
        missed, breaks = missed_tokens(trace, result), find_breaks(trace, result.scenario.memory.block_size)
    counted = slice(first_counted(len(trace), result.settings.warmup), None)
    one = None if request is None else describe_request(trace, result, missed, request)
    return Diagnosis(whole, result, missed, counted, breaks, one, list(notes))
