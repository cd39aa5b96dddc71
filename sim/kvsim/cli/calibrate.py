"""`kvsim calibrate`."""

from typing import Annotated

import typer

from kvsim.cli.output import show, tell
from kvsim.costs.hf_config import load_model
from kvsim.results.kernel_timings import kernel_timings
from kvsim.results.tables import aligned
from kvsim_traces.errors import InputError
from kvsim_traces.files import check_writable


def calibrate(
    out: Annotated[str, typer.Option(help="Where to write the profile.")] = "profile.json",
    device: Annotated[str | None, typer.Option(help="cuda or cpu. Default: cuda, where there is one.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Fewer shapes and repeats, for a rougher fit.")] = False,
    model: Annotated[str | None, typer.Option(help="Time steps of this preset or config.json alone.")] = None,
    tp: Annotated[int, typer.Option(min=1, help="With --model: time one GPU's share at this parallelism.")] = 1,
) -> None:
    """Time the kernels on this device, and write a profile for --gpu."""
    check_writable(out)
    if tp > 1 and model is None:
        raise InputError("--tp needs a --model to divide; name one")
    shapes = [(load_model(model), tp)] if model else []
    from kvsim.kernels import calibration

    profile = calibration.calibrate(device, quick, shapes, tell)
    profile.save(out)
    show(aligned(kernel_timings(profile), left=2))
    tell(*[profile.caveat] * bool(profile.caveat), f"Wrote {out}. Use it with --gpu {out}.")
