"""`kvsim break-even`."""

from typing import Any

from kvsim.api import comparing
from kvsim.cli.flags import command, format_flag
from kvsim.cli.output import show, tell
from kvsim.results.summaries.break_even import as_text
from kvsim.results.text.tables import as_json

_NAMES = "server", *comparing.BREAK_EVEN_SETTINGS
_RENDERERS = {"table": as_text, "json": as_json}


@command(None, [format_flag(_RENDERERS)], {name: comparing.SETUP_OPTIONS[name] for name in _NAMES})
def break_even(format: str, **settings: Any) -> None:
    """Show from what length loading a prefix is sooner than computing it."""
    document = comparing.break_even(**settings)
    show(_RENDERERS[format](document))
    tell(*document.get("notes", ()))
