"""`kvsim explain`."""

from typing import Any

from kvsim.api.explaining import REQUEST, explained
from kvsim.api.single_run import SINGLE_RUN_OPTIONS
from kvsim.cli.flags import TRACES, command, format_flag
from kvsim.cli.output import deliver, show, tell
from kvsim.results.explanation.tables import as_text
from kvsim.results.text.tables import as_json

_RENDERERS = {"table": as_text, "json": as_json}


@command(TRACES, [REQUEST, format_flag(_RENDERERS)], SINGLE_RUN_OPTIONS)
def explain(trace: list[str], request: int | None, format: str, **options: Any) -> int:
    """Say why prompt tokens missed the cache, what would win them back, and where prompts part needlessly.

    Give each setting one value. The policy is LRU, unless you name another.
    """
    document = explained(trace or None, request, options).to_dict()
    return deliver([lambda: show(_RENDERERS[format](document)), lambda: tell(*document["notes"])])
