"""`kvsim check`."""

import os
from collections.abc import Callable
from typing import Any

from kvsim.analysis.gate import Rerun
from kvsim.api.checking import run_check
from kvsim.cli.flags import Argument, command, format_flag
from kvsim.cli.output import ERROR, FELL, deliver, show, tell
from kvsim.results.gate.check import Check
from kvsim.results.gate.limits import MAX_DROP, MAX_RISE, read_limits
from kvsim.results.text.tables import as_json
from kvsim.sweep import SWEEP_OPTIONS, resumable
from kvsim_base.files import append_text, check_outputs, same_file, write_text
from kvsim_base.options import Option, switch, text

_RENDERERS: dict[str, Callable[[Check], str]] = {
    "table": repr,
    "markdown": Check.to_markdown,
    "json": lambda check: as_json(check.to_dict()),
}
_FLAGS = [
    Option("update", False, switch, "Store the new results in the baseline.", "Check"),
    format_flag(_RENDERERS),
    Option("markdown", None, text, "Also write Markdown to this file, for a pull request.", "Output"),
    Option("junit", None, text, "Also write JUnit XML to this file.", "Output"),
]
_SLO = Option(
    "slo", None, text, "Targets in place of the stored ones, as in ttft_p99_ms=2000, or none.", "Check", repeats=True
)
_RULES = {option.name: option for option in (MAX_RISE, MAX_DROP, _SLO)}


@command(Argument("baseline", None, "A file from `kvsim compare --save-baseline`."), _FLAGS, _RULES | SWEEP_OPTIONS)
@resumable()
def check(
    baseline: str,
    update: bool,
    format: str,
    markdown: str | None,
    junit: str | None,
    max_drop: object = MAX_DROP.default,
    max_rise: str | None = None,
    slo: str | None = None,
    **running: Any,
) -> int:
    """Run a saved comparison again, and fail if it got worse.

    Exits with 1 if a hit rate or FLOPs saved fell, a metric broke its limit, or a target that was met no longer is.
    Exits with 2 on any error, such as a changed trace or a failed policy.
    """
    rerun = Rerun(baseline, read_limits(max_drop, max_rise), slo, update)
    check_outputs([markdown, junit], [baseline, *rerun.inputs])
    fresh, result = run_check(rerun, running)
    document = result.to_dict()

    def store() -> None:
        fresh.save_baseline(baseline)
        tell(f"Updated {baseline}.")

    outputs = [lambda: show(_RENDERERS[format](result)), lambda: tell(*document["notes"])]
    if markdown:
        outputs.append(lambda: _write_markdown(markdown, result.to_markdown() + "\n"))
    if junit:
        outputs.append(lambda: write_text(junit, result.to_junit()))
    if update:
        outputs.append(store)
    status = 0 if result else FELL
    if any("error" in row for row in document["results"]):
        status = ERROR
    if undelivered := deliver(outputs):  # unlike a return, raising keeps the simulations for another try
        raise SystemExit(ERROR if undelivered == ERROR else status or undelivered)
    return status


def _write_markdown(path: str, text: str) -> None:
    """Replaces the file, unless it is GitHub's summary of the step, which other commands add to as well."""
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    write = append_text if summary and same_file(path, summary) else write_text
    write(path, text)
