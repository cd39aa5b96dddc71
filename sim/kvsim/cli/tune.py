"""`kvsim tune`."""

from typing import Any

from kvsim.api.comparing import COMPARE_OPTIONS
from kvsim.api.tuning import SEARCH_OPTIONS, tuned
from kvsim.cli.flags import TRACES, command, format_flag
from kvsim.cli.output import ERROR, deliver, show, tell
from kvsim.results.text.tables import as_json
from kvsim.results.tuning import as_text

_RENDERERS = {"table": as_text, "json": as_json}


@command(TRACES, [format_flag(_RENDERERS)], SEARCH_OPTIONS | COMPARE_OPTIONS)
def tune(trace: list[str], format: str, **options: Any) -> int:
    """Search a policy's options on the first part of a trace, and test the best on the rest.

    Give --policy ranges or choices, as in 'flop-efficiency:alpha=0..8:leaves=true|false', and other settings one value.
    """
    document = tuned(trace or None, options).to_dict()
    status = deliver([lambda: show(_RENDERERS[format](document)), lambda: tell(*document["notes"])])
    return ERROR if any("error" in row for row in document["results"]) else status
