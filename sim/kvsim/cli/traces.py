"""`kvsim inspect`, `convert`, `generate` and `fetch`."""

import os
import sys
from typing import Any

from kvsim.cli.flags import Argument, command, format_flag
from kvsim.cli.output import show, tell
from kvsim.config.inputs import input_files
from kvsim.config.settings import SETTINGS
from kvsim.costs.model import Model
from kvsim.results.summaries import trace as trace_summary
from kvsim.results.text.tables import as_json
from kvsim_base.errors import InputError
from kvsim_base.options import Option, integer, options_of, text
from kvsim_base.progress import ProgressMeter
from kvsim_traces import fetch as public
from kvsim_traces import workloads
from kvsim_traces.load import load_trace
from kvsim_traces.reading.options import READING
from kvsim_traces.storage.save import check_trace_path, save_trace, write_mooncake
from kvsim_traces.trace import Trace

_TRACES = Argument("trace", "+", "Files or folders; - is standard input.")
_RENDERERS = {"table": trace_summary.as_text, "json": as_json}
_WRITING = [
    Option("out", None, text, "A .parquet, .jsonl, .jsonl.gz or .jsonl.zst file; - prints JSON lines.", "Output"),
    Option("id_tokens", None, integer(1), "In JSON lines, the tokens for each id. Default: as read, or 16.", "Output"),
]
_MIRROR = Option("mirror", None, text, "The address of another folder that holds the same files.", "Download")


@command(_TRACES, [format_flag(_RENDERERS), SETTINGS["block_size"], SETTINGS["model"]], READING)
def inspect(trace: list[str], format: str, block_size: int, model: Model, **reading: object) -> None:
    """Show how a trace was read, and how much of it can be reused."""
    summary = trace_summary.summarise(load_trace(trace, **reading), block_size, model)
    show(_RENDERERS[format](summary))
    tell(*summary["notes"])


@command(_TRACES, _WRITING, READING)
def convert(trace: list[str], out: str | None, id_tokens: int | None, **reading: object) -> None:
    """Write a trace as Parquet, which holds no text, or as Mooncake JSON lines.

    `kvsim convert IN OUT` works too, where OUT does not exist yet.
    """
    if out is None and len(trace) == 2 and not os.path.exists(trace[1]):
        trace, out = trace[:1], trace[1]
    if out is None:
        raise InputError("name the file to write with --out, as in --out trace.parquet")
    if out != "-":
        check_trace_path(out, input_files(trace, reading))
    _write(load_trace(trace, **reading), out, id_tokens)


@command(Argument("name", "?", "The same as --workload."), _WRITING, options_of(workloads.WorkloadOptions))
def generate(name: str | None, out: str | None, id_tokens: int | None, **options: Any) -> None:
    """Make up a trace from a seeded workload."""
    if name is not None and options.setdefault("workload", name) != name:
        raise InputError("the workload is given twice; keep one")
    _write(workloads.generate(**options), out or "-", id_tokens)


@command(Argument("name", None, "See `kvsim list traces`."), [_MIRROR])
def fetch(name: str, mirror: str | None) -> None:
    """Download a public trace into your cache, and print its path."""
    trace = public.public_trace(name)
    tell(f"{trace.about}. Licence: {trace.licence}. Published at {trace.folder_url}")
    with ProgressMeter("Downloading") as meter:
        path = public.fetch(name, mirror, meter.update)
    show(str(path))
    if None in trace.files.values():
        tell("No checksum is known for this trace.")


def _write(trace: Trace, out: str, id_tokens: int | None) -> None:
    notes = write_mooncake(trace, sys.stdout.buffer, id_tokens) if out == "-" else save_trace(trace, out, id_tokens)
    tell(*trace_summary.notes_of(trace), *notes)
    if out != "-":
        tell(f"Wrote {out}: {len(trace):,} requests.")
