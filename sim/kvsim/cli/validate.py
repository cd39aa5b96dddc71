"""`kvsim validate`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from kvsim.api.single_run import SINGLE_RUN_OPTIONS
from kvsim.api.validating import ValidationRun
from kvsim.cli.flags import Argument, command, format_flag
from kvsim.cli.output import deliver, show, tell
from kvsim.results.text.tables import as_json
from kvsim.results.validation.tables import as_text
from kvsim_base.files import check_outputs
from kvsim_base.options import Option, text

_RENDERERS = {"table": as_text, "json": as_json}
_FLAGS = [
    Option("fit", None, text, "Learn the host's parameters from the file, and write them here for --host.", "Validate"),
    format_flag(_RENDERERS),
    Option("report", None, text, "Write a self-contained HTML report, with plots.", "Output"),
]
_FILE = Argument("file", "+", "A benchmark's result, or a trace whose rows have ttft_ms, e2e_ms or cached_tokens.")


@command(_FILE, _FLAGS, SINGLE_RUN_OPTIONS)
def validate(file: list[str], fit: str | None, format: str, report: str | None, **options: Any) -> int:
    """Replay what a real server did, and set its hit rate and latencies beside the simulated ones.

    Describe the server with --server or with the settings, one value each.
    """
    experiment = ValidationRun(file, options, fits=fit is not None)
    check_outputs([fit, report], experiment.inputs)
    validation = experiment.replay()
    document = validation.to_dict()
    printed = [lambda: show(_RENDERERS[format](document)), lambda: tell(*document["notes"])]
    files = [(fit, validation.host.save), (report, validation.report)]
    return deliver([*printed, *(partial(_write, path, writer) for path, writer in files if path)])


def _write(path: str, writer: Callable[[str], None]) -> None:
    writer(path)
    tell(f"Wrote {path}.")
