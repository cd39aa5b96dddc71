"""`kvsim compare`."""

from typing import Annotated

import typer

from kvsim import api
from kvsim.cli.flags import typed, with_flags
from kvsim.cli.output import show, tell
from kvsim.results.escaping import csv_cell
from kvsim.results.tables import FORMATS
from kvsim.settings import SETTINGS
from kvsim_traces.errors import unknown
from kvsim_traces.files import check_writable, replacing
from kvsim_traces.reading.options import READING


@with_flags(SETTINGS, READING)
def compare(
    trace: Annotated[list[str] | None, typer.Argument(help="Files or folders. Default: the built-in workload.")] = None,
    format: Annotated[str, typer.Option(help="table, json, csv or markdown.")] = "table",
    requests_out: Annotated[str | None, typer.Option(help="Write a CSV with a row for each request.")] = None,
    **flags: object,
) -> None:
    """Compare policies and capacities on a trace. Give any setting several values, with commas, to compare them."""
    if format not in FORMATS:
        raise unknown("--format", format, FORMATS)
    if requests_out:
        check_writable(requests_out)
    comparison = api.compare(trace or None, **typed(flags, SETTINGS | READING))
    document = comparison.to_dict()
    show(FORMATS[format](document))
    tell(*comparison.notes)
    if requests_out:
        with replacing(requests_out) as file:
            frame = comparison.requests
            frame.assign(policy=frame["policy"].map(csv_cell)).to_csv(file, index=False)
    if any("error" in row for row in document["results"]):
        raise typer.Exit(2)
