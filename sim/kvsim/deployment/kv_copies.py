"""Tells a user when tensor parallelism stores the same KV on several GPUs."""

from dataclasses import replace

from kvsim.config.settings import Settings
from kvsim.deployment.spare_memory import spare_bytes
from kvsim_base.notes import Note

_NOTABLE_FACTOR = 1.5  # a small part, such as an indexer's keys, may be copied at any degree


def copying_notes(settings: Settings) -> list[Note]:
    """A latent cannot be split over GPUs, and KV heads cannot be split over more GPUs than there are heads."""
    model, tp = settings.model, settings.tp

    def factor(gpus: int) -> float:
        return model.kv_bytes_per_token(gpus, settings.kv_dtype) / (model.kv_bytes_per_token(1, settings.kv_dtype) or 1)

    if factor(tp) < _NOTABLE_FACTOR:
        return []
    text = (
        f"At --tp {tp}, {model} keeps copies of the same KV on several GPUs, so a token needs {factor(tp):.3g} times "
        "the memory."
    )
    degrees = [gpus for gpus in range(1, tp) if tp % gpus == 0]
    widest_lean = max(gpus for gpus in degrees if factor(gpus) < _NOTABLE_FACTOR)
    splits = [replace(settings, dp=settings.dp * tp // gpus, tp=gpus) for gpus in degrees if gpus >= widest_lean]
    if split := next(filter(_has_room, splits), None):
        mend = f"With --dp {split.dp} --tp {split.tp} the ranks hold different tokens"
    else:
        mend = "On more GPUs, the ranks of --dp would hold different tokens"
    return [Note(f"{text} {mend}, and copy the attention and dense weights instead.")]


def _has_room(settings: Settings) -> bool:
    """Says whether the weights leave a tenth of the memory, whatever the engine and its batch limits."""
    return spare_bytes(replace(settings, reserve_memory=False, gpu_memory_utilization=0.9)) > 0
