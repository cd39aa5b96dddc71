"""`kvsim break-even`."""

from typing import Annotated

import typer

from kvsim import api
from kvsim.cli.flags import typed, with_flags
from kvsim.cli.output import formatter, show
from kvsim.results.break_even import as_text
from kvsim.results.tables import as_json
from kvsim.settings import SETTINGS

_NAMES = "model gpu tp kv_dtype swap_kernel kv_layout block_size disk_gb_per_s disk_latency_ms max_num_batched_tokens"
_FLAGS = {name: SETTINGS[name] for name in _NAMES.split()}


@with_flags(_FLAGS)
def break_even(format: Annotated[str, typer.Option(help="table or json.")] = "table", **flags: object) -> None:
    """Show from what length it is sooner to load a prefix than to compute it again."""
    show(formatter(format, {"table": as_text, "json": as_json})(api.break_even(**typed(flags, _FLAGS))))
