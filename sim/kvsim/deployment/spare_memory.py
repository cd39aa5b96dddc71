"""The GPU memory that is left for KV, which is the default capacity."""

from kvsim.config.settings import Settings
from kvsim_base.errors import InputError
from kvsim_base.notes import Note
from kvsim_base.units import format_bytes


def default_blocks(settings: Settings, block_bytes: int) -> int:
    """Returns how many blocks fit into the spare memory, and refuses a setup in which none does."""
    if _spare_bytes(settings, settings.tp) < block_bytes:
        enough = next(2**power for power in range(99) if _spare_bytes(settings, 2**power) >= block_bytes)
        raise InputError(
            f"the weights of {settings.model} ({format_bytes(settings.model.weight_bytes)}) leave no KV memory on "
            f"{settings.tp} x {settings.gpu}; use --tp {enough} or more, a larger --gpu, or an explicit --capacity "
            "as a what-if"
        )
    return _spare_bytes(settings, settings.tp) // block_bytes


def capacity_notes(settings: Settings, capacity_bytes: int) -> list[Note]:
    """Says what a user should know of how this capacity sits on the GPUs."""
    notes = []
    if settings.capacity is None and (own := settings.gpu.own_profile) and own.device_type == "cpu":
        notes.append(Note("A CPU profile has no GPU memory, so the default capacity is an h100's."))
    if capacity_bytes > (spare_bytes := _spare_bytes(settings, settings.tp)):
        spare, gpus = format_bytes(max(spare_bytes, 0)), f"{settings.tp} x {settings.gpu}"
        notes.append(Note(f"A capacity above the {spare} left beside the weights on {gpus} is a what-if."))
    return notes


def _spare_bytes(settings: Settings, tp: int) -> int:
    return int(settings.gpu.memory_bytes * settings.gpu_memory_utilization) * tp - settings.model.weight_bytes
