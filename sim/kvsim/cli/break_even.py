"""`kvsim break-even`."""

from typing import Any

from kvsim.api import comparing
from kvsim.cli.flags import command, format_flag
from kvsim.cli.output import show
from kvsim.config.settings import SETTINGS
from kvsim.results.break_even import as_text
from kvsim.results.tables import as_json

_NAMES = "model gpu tp kv_dtype swap_kernel kv_layout block_size disk_gb_per_s disk_latency_ms max_num_batched_tokens"
_RENDERERS = {"table": as_text, "json": as_json}


@command(None, [format_flag(_RENDERERS)], {name: SETTINGS[name] for name in _NAMES.split()})
def break_even(format: str, **settings: Any) -> None:
    """Show from what length loading a prefix is sooner than computing it."""
    show(_RENDERERS[format](comparing.break_even(**settings)))
