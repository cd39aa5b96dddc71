"""Finds where a baseline's row was run with another geometry of its model than the same settings give today."""

from kvsim.results.text.captions import Document

_FIGURES = {
    "block_bytes": "the KV bytes of a block",
    "capacity_blocks": "the capacity in blocks",
    "capacity_bytes": "the capacity in bytes",
    "state_slots": "the recurrent states that fit",
    "flops_total": "the total prefill FLOPs",
}


def geometry_changes(before: Document, after: Document) -> dict[str, list[int]]:
    """Returns the old and the new value of each figure that moved, among those that no policy can move."""
    old, new = _figures(before), _figures(after)
    if any(before.get(key) != after.get(key) for key in ("requests", "prompt_tokens")):
        del old["flops_total"]  # the trace has changed, or the simulation failed
    return {key: [old[key], new[key]] for key in _FIGURES if key in old and key in new and old[key] != new[key]}


def describe_changes(changes: dict[str, list[int]], has_default_capacity: bool) -> str:
    """Names the corrections that explain these changes, and then each change."""
    old_bytes, new_bytes = changes.get("capacity_bytes", [0, 0])
    rounding_bytes = max(changes.get("block_bytes", [0]))  # a pool holds whole blocks
    is_corrected = {
        "KV size": "block_bytes" in changes,
        "weights": has_default_capacity
        and abs(new_bytes - old_bytes) > rounding_bytes
        and "state_slots" not in changes,
        "memory needs": "state_slots" in changes,
        "FLOPs": "flops_total" in changes,
    }
    causes = " and ".join(cause for cause, holds in is_corrected.items() if holds) or "geometry"
    moves = [f"{_FIGURES[key]} from {old:,} to {new:,}" for key, (old, new) in changes.items()]
    return f"a correction of the model's {causes} moved {'; '.join(moves)}"


def _figures(row: Document) -> dict[str, int]:
    figures = {key: row[key] for key in _FIGURES if type(row.get(key)) is int}
    blocks, size = figures.get("capacity_blocks"), figures.get("capacity_bytes")
    if blocks and size and "state_slots" not in figures:  # states are part of the bytes, and not of the blocks
        figures["block_bytes"] = size // blocks
    return figures
