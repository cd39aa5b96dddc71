"""`kvsim model`."""

from typing import Any

from kvsim.cli.flags import Argument, command, format_flag
from kvsim.cli.output import show, tell
from kvsim.config.settings import SETTINGS
from kvsim.results.summaries.model import model_document
from kvsim.results.summaries.model_text import as_text
from kvsim.results.text.tables import as_json
from kvsim_base.options import under_own_names

_NAMES = "gpu", "tp", "dp", "kv_dtype", "engine", "block_size", "gpu_memory_utilization", "max_num_batched_tokens"
_RENDERERS = {"table": as_text, "json": as_json}


@command(
    Argument("name", None, "A preset, a Hugging Face id, or a config.json or its folder."),
    [format_flag(_RENDERERS)],
    {name: SETTINGS[name] for name in (*_NAMES, "max_model_len")},
)
def model(name: str, format: str, **settings: Any) -> None:
    """Show how a model was read, which GPUs hold it, and the pool that results."""
    document = model_document(name, under_own_names(settings, SETTINGS))
    show(_RENDERERS[format](document))
    tell(*document["notes"])
