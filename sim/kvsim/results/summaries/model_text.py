"""The summary of a model, as `kvsim model` prints it."""

from collections import Counter

from kvsim.results.text.captions import Document
from kvsim.results.text.escaping import terminal_text
from kvsim.results.text.grids import aligned
from kvsim_base.units import format_bytes

_KEPT = {"full": "every token", "window": "a window of {:,}", "chunked": "a chunk of {:,}"}


def as_text(document: Document) -> str:
    return "\n\n".join([_lines(_model(document)), _layers(document), _lines(_pool(document)), _fits(document)])


def _lines(lines: list[str]) -> str:
    return "\n".join(map(terminal_text, lines))


def _model(document: Document) -> list[str]:
    by_precision = document["weights_by_precision"]
    shares = ", ".join(f"{count / sum(by_precision.values()):.1%} {name}" for name, count in by_precision.items())
    towers = ", without the encoders of images or sound" if document["vision_params"] is None else ""
    length = document["max_model_len"]
    return [
        f"Model: {document['model']}",
        f"Parameters: {_count(document['total_params'])}, {_count(document['active_params'])} active{towers}",
        f"Weights: {format_bytes(document['weight_bytes'])} (in the layers: {shares})",
        f"Longest sequence: {f'{length:,} tokens' if length else 'not stated'}",
    ]


def _count(parameters: int) -> str:
    return f"{parameters / 1e9:,.2f} B" if parameters >= 10**9 else f"{parameters / 1e6:,.1f} M"


def _layers(document: Document) -> str:
    config = document["config"]
    rows = [["layer", f"each keeps, at TP {config['tp']} with {config['kv_dtype']} KV", "count", "parameters each"]]
    for layer in document["layers"]:
        rows.append(
            [layer["layer"], "; ".join(map(_kept, layer["keeps"])), str(layer["count"]), _count(layer["params"])]
        )
    return aligned(rows, left=2)


def _kept(kept: Document) -> str:
    if kept["kind"] == "state":
        return f"a state of {kept['state_bytes']:,} bytes"
    return f"{_KEPT[kept['kind']].format(kept['span_tokens'])}, {kept['bytes_per_token']:,g} bytes a token"


def _pool(document: Document) -> list[str]:
    config, pool = document["config"], document["pool"]
    ranks = f"each of {config['dp']} ranks of " if config["dp"] > 1 else ""
    title = f"Pool on {ranks}{config['tp']} x {config['gpu']}, {config['engine']} rules"
    if pool is None:
        return [f"{title}: none, as the model does not fit"]
    tokens = f"{pool['capacity_tokens']:,} tokens" + (" in every group" if len(pool["groups"]) > 1 else "")
    blocks = f"{pool['capacity_blocks']:,} of {format_bytes(pool['block_bytes'])}"
    return [
        f"{title}: {format_bytes(pool['capacity_bytes'])} (an estimate), or {tokens}",
        f"Blocks: {blocks}, {pool['block_size']:,} tokens each",
        f"Groups: {', '.join(f'{count} x {group}' for group, count in Counter(pool['groups']).items())}",
        f"Longest sequences that it holds at once: {_sequences(pool)}",
    ]


def _sequences(pool: Document) -> str:
    return "-" if pool["longest_sequences"] is None else f"{pool['longest_sequences']:,.2f}"


def _fits(document: Document) -> str:
    rows = [
        [fit["gpu"], str(fit["tp"]), format_bytes(fit["capacity_bytes"]), _sequences(fit)] for fit in document["fits"]
    ]
    if not rows:
        return "It fits on none of the known GPUs, at any --tp that divides its heads."
    return aligned([["fits on", "from --tp", "pool", "longest sequences"], *rows])
