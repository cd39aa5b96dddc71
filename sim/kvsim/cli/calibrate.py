"""`kvsim calibrate`."""

from kvsim.cli.flags import command
from kvsim.cli.output import show, tell
from kvsim.config.inputs import model_files
from kvsim.costs.hf_config import load_model
from kvsim.costs.model import KV_ELEMENT_BYTES
from kvsim.results.summaries.kernel_timings import kernel_timings, step_timings
from kvsim.results.text.grids import aligned
from kvsim_base.errors import InputError
from kvsim_base.files import check_writable
from kvsim_base.options import Option, choice, integer, switch, text

_FLAGS = [
    Option("out", "profile.json", text, "Where to write the profile.", "Calibration"),
    Option("device", None, text, "cuda or cpu. Default: cuda, where there is one.", "Calibration"),
    Option("quick", False, switch, "Fewer shapes and repeats, for a rougher fit.", "Calibration"),
    Option("model", None, text, "Time steps of this model alone.", "Calibration"),
    Option("tp", 1, integer(1, 1024), "With --model: time one GPU's share at this parallelism.", "Calibration"),
    Option("kv_dtype", "auto", choice(*KV_ELEMENT_BYTES), "The KV type. Default: each model's own.", "Calibration"),
]


@command(None, _FLAGS)
def calibrate(out: str, device: str | None, quick: bool, model: str | None, tp: int, kv_dtype: str) -> None:
    """Time the kernels on this device, and write a profile for --gpu."""
    check_writable(out, model_files([model] if model else []))
    if tp > 1 and model is None:
        raise InputError("--tp needs a --model to divide; name one")
    shapes = [(load_model(model), tp)] if model else []
    from kvsim.kernels import calibration

    profile = calibration.calibrate(device, quick, shapes, tell, kv_dtype)
    profile.save(out)
    show(aligned(kernel_timings(profile), left=2))
    show("\n" + aligned(step_timings(profile), left=1))
    for fit in profile.steps:
        for sentence in fit.stand_ins:
            tell(f"{fit.model}: {sentence}")
    if profile.caveat:
        tell(profile.caveat)
    tell(f"Wrote {out}. Use it with --gpu {out}.")
