"""`kvsim inspect`, `convert`, `generate` and `fetch`."""

import os
import sys
from typing import Annotated

import typer

from kvsim.cli.flags import typed, with_flags
from kvsim.cli.output import formatter, show, tell
from kvsim.progress import ProgressMeter
from kvsim.results import trace_summary
from kvsim.results.tables import as_json
from kvsim.settings import SETTINGS
from kvsim_traces import fetch as public
from kvsim_traces import workloads
from kvsim_traces.errors import InputError
from kvsim_traces.load import load_trace
from kvsim_traces.options import options_of
from kvsim_traces.reading.options import READING
from kvsim_traces.save import check_trace_path, save_trace, write_mooncake
from kvsim_traces.trace import Trace

_POOL = {name: SETTINGS[name] for name in ("block_size", "model")}
_WORKLOAD = options_of(workloads.WorkloadOptions)
Traces = Annotated[list[str], typer.Argument(help="Files or folders; - is standard input.")]
Out = Annotated[
    str | None,
    typer.Option("--out", "-o", help="A .parquet, .jsonl, .jsonl.gz or .jsonl.zst file; - prints JSON lines."),
]
IdTokens = Annotated[
    int | None, typer.Option(min=1, help="In JSON lines, the tokens that an id stands for. Default: as read, or 16.")
]


@with_flags(_POOL, READING)
def inspect(
    trace: Traces, format: Annotated[str, typer.Option(help="table or json.")] = "table", **flags: object
) -> None:
    """Show how a trace was read, and how much of it can be reused."""
    render = formatter(format, {"table": trace_summary.as_text, "json": as_json})
    pool = {name: option.read(flags[name] or option.default) for name, option in _POOL.items()}
    summary = trace_summary.summarise(load_trace(trace, **typed(flags, READING)), **pool)
    show(render(summary))
    tell(*summary["notes"])


@with_flags(READING)
def convert(trace: Traces, out: Out = None, id_tokens: IdTokens = None, **flags: object) -> None:
    """Write a trace as Parquet, which loads fast and holds no text, or as Mooncake JSON lines for other tools."""
    if out is None and len(trace) == 2 and not os.path.exists(trace[1]):
        trace, out = trace[:1], trace[1]
    if out is None:
        raise InputError("name the file to write with --out, as in --out trace.parquet")
    if out != "-":
        check_trace_path(out)
    if os.path.exists(out) and any(os.path.exists(path) and os.path.samefile(path, out) for path in trace):
        raise InputError(f"{out}: is also the input, which converting would lose; name another file")
    _write(load_trace(trace, **typed(flags, READING)), out, id_tokens)


@with_flags(_WORKLOAD)
def generate(
    name: Annotated[str | None, typer.Argument(help="The same as --workload.")] = None,
    out: Out = "-",
    id_tokens: IdTokens = None,
    **flags: object,
) -> None:
    """Make up a seeded workload."""
    options = typed(flags, _WORKLOAD)
    if name is not None and options.setdefault("workload", name) != name:
        raise InputError("the workload is given twice; keep one")
    _write(workloads.generate(**options), out or "-", id_tokens)


def fetch(
    name: Annotated[str, typer.Argument(help="See `kvsim list traces`.")],
    mirror: Annotated[str | None, typer.Option(help="The address of another folder that holds the same files.")] = None,
) -> None:
    """Download a public trace into your cache, and print its path."""
    trace = public.public_trace(name)
    tell(f"{trace.about}. Licence: {trace.licence}. Published at {trace.folder_url}")
    with ProgressMeter("Downloading") as meter:
        show(str(public.fetch(name, mirror, meter.update)))
    tell(*["No checksum is known for this trace."] * (None in trace.files.values()))


def _write(trace: Trace, out: str, id_tokens: int | None) -> None:
    notes = write_mooncake(trace, sys.stdout.buffer, id_tokens) if out == "-" else save_trace(trace, out, id_tokens)
    tell(
        *trace.origin.notes,
        *trace.origin.assumptions,
        *notes,
        *[f"Wrote {out}: {len(trace):,} requests."] * (out != "-"),
    )
