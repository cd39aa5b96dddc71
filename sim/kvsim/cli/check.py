"""`kvsim check`."""

from typing import Annotated, Any

import typer

from kvsim import api
from kvsim.cli.flags import typed, with_flags
from kvsim.cli.output import formatter, show, tell
from kvsim.results.gate import Check
from kvsim.results.tables import as_json
from kvsim.sweep import RUNNING
from kvsim_traces.files import check_writable, write_text

_FLAGS = {"max_drop": api.MAX_DROP} | RUNNING
_FORMATS: dict[str, Any] = {"table": repr, "markdown": Check.to_markdown, "json": lambda c: as_json(c.to_dict())}


@with_flags(_FLAGS)
def check(
    baseline: Annotated[str, typer.Argument(help="A file from `kvsim compare --save-baseline`.")],
    update: Annotated[bool, typer.Option("--update", help="Store the new results in the baseline.")] = False,
    format: Annotated[str, typer.Option(help="table, markdown or json.")] = "table",
    markdown: Annotated[str | None, typer.Option(help="Also write Markdown, for a pull request.")] = None,
    junit: Annotated[str | None, typer.Option(help="Also write JUnit XML.")] = None,
    **flags: object,
) -> None:
    """Run a saved comparison again. Exit 1 if a hit rate or FLOPs saved fell, and 2 if the trace has changed."""
    render = formatter(format, _FORMATS)
    for path in filter(None, (markdown, junit)):
        check_writable(path)
    result = api.check(baseline, update=update, **typed(flags, _FLAGS))
    show(render(result))
    if markdown:
        write_text(markdown, result.to_markdown() + "\n")
    if junit:
        write_text(junit, result.to_junit())
    tell(*result.to_dict()["notes"], *[f"Updated {baseline}."] * update)
    raise typer.Exit(0 if result else 1)
