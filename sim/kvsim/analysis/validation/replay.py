"""Replays a trace that holds a server's measurements."""

from kvsim.analysis.validation.doubts import fit_doubts, setup_doubts
from kvsim.analysis.validation.host_fit import fit_host
from kvsim.analysis.validation.measurements import measurements, needs_copied_hits, with_copied_hits
from kvsim.config.settings import SETTINGS, Settings
from kvsim.costs.host import Host
from kvsim.results.validation.agreement import Agreement
from kvsim.results.validation.pairing import Pairing
from kvsim.simulation.result import Failure
from kvsim.simulation.simulate import Progress
from kvsim.sweep.runner import Runner
from kvsim_base.errors import InputError
from kvsim_base.notes import Note
from kvsim_base.progress import ProgressMeter
from kvsim_traces.trace import Trace


def check_fittable(settings: Settings) -> None:
    """Refuses settings under which the host's parameters would change nothing."""
    if unmet := SETTINGS["host"].unmet(settings):
        raise InputError(f"--fit has no host to fit here. It needs {' and '.join(one.wording for one in unmet)}")
    if not any(settings.host.parameters().values()):
        raise InputError(f"--fit scales the times of --host, and those of {settings.host} are all 0; leave --host out")


def replay_measured(trace: Trace, settings: Settings, fits: bool, shows_progress: bool, notes: list[Note]) -> Agreement:
    """Sets a simulation beside the trace's measurements. `notes` are those that the user is already due."""
    trace = trace.head(settings.limit)
    measured, left_out = measurements(trace)
    notes = [*notes, *left_out]
    if hits_are_copied := needs_copied_hits(trace, measured):
        trace = with_copied_hits(trace, measured)
    runner = Runner(trace)

    def replay(host: Host, progress: Progress = lambda _: None) -> Pairing:
        result = runner.attempt(settings.changed(host=host), progress)
        if isinstance(result, Failure):
            raise InputError(result.message)
        return Pairing.of(trace, measured, result)

    with ProgressMeter("Simulating", shows_progress) as meter:
        pairing, fit = replay(settings.host, lambda done: meter.update(done / len(trace))), None
    if not pairing.figures():
        raise InputError(
            f"{trace.origin.name}: no request has a measurement that the simulation has too; latencies need values "
            "above 0, --mode serving, a --capacity that holds the prompts, and requests after the --warmup"
        )
    if fits:
        pairing, fit = fit_host(pairing, replay, shows_progress)
        notes += fit_doubts(pairing, fit)
    return Agreement(pairing, fit, hits_are_copied, [*setup_doubts(pairing, hits_are_copied), *notes])
