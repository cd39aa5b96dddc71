"""`kvsim check`."""

from collections.abc import Callable
from typing import Any

from kvsim import api
from kvsim.cli.flags import Argument, command, format_flag
from kvsim.cli.output import show, tell
from kvsim.results.gate import Check
from kvsim.results.tables import as_json
from kvsim.sweep import SWEEP_OPTIONS, resumable
from kvsim_base.files import check_writable, write_text
from kvsim_base.options import Option, switch, text

_FORMATS: dict[str, Callable[[Check], str]] = {
    "table": repr,
    "markdown": Check.to_markdown,
    "json": lambda check: as_json(check.to_dict()),
}
_FLAGS = [
    api.MAX_DROP,
    Option("update", False, switch, "Store the new results in the baseline.", "Check"),
    format_flag(_FORMATS),
    Option("markdown", None, text, "Also write Markdown to this file, for a pull request.", "Output"),
    Option("junit", None, text, "Also write JUnit XML to this file.", "Output"),
]


@command(Argument("baseline", None, "A file from `kvsim compare --save-baseline`."), _FLAGS, SWEEP_OPTIONS)
@resumable()
def check(baseline: str, update: bool, format: str, markdown: str | None, junit: str | None, **options: Any) -> int:
    """Run a saved comparison again, and fail if a rate fell.

    Exits with 1 if a hit rate or FLOPs saved fell, and with 2 if the trace has changed or is missing.
    """
    for path in filter(None, (markdown, junit)):
        check_writable(path, others=[baseline])
    result = api.check(baseline, update=update, **options)
    show(_FORMATS[format](result))
    if markdown:
        write_text(markdown, result.to_markdown() + "\n")
    if junit:
        write_text(junit, result.to_junit())
    tell(*result.to_dict()["notes"], *[f"Updated {baseline}."] * update)
    return 0 if result else 1
