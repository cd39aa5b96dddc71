"""The command line: thin commands over the facade."""

import os
import sys
from typing import Annotated

import typer

from kvsim.cli import break_even, calibrate, check, compare, listing, traces
from kvsim.cli.output import tell
from kvsim.version import VERSION, build_kind
from kvsim_traces.errors import InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command("compare")(compare.compare)
app.command("curve")(compare.curve)
app.command("check")(check.check)
app.command("inspect")(traces.inspect)
app.command("convert")(traces.convert)
app.command("generate")(traces.generate)
app.command("fetch")(traces.fetch)
app.command("break-even")(break_even.break_even)
app.command("calibrate")(calibrate.calibrate)
app.command("list")(listing.list_choices)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"kvsim {VERSION} ({build_kind()})")
        raise typer.Exit


@app.callback()
def _kvsim(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and which build runs.")
    ] = False,
) -> None:
    """Replay LLM request traces against a modelled KV cache, and compare eviction policies."""


def main() -> None:
    sys.path.append(os.getcwd())  # so that `--policy module:Class` finds a module here, as `python -m` would
    try:
        app(prog_name="kvsim")
    except InputError as error:
        tell(f"Error: {error}")
        sys.exit(2)
