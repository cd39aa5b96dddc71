"""Tells a user when tensor parallelism stores the same KV on several GPUs."""

from kvsim.config.settings import Settings
from kvsim_base.notes import Note


def copying_notes(settings: Settings) -> list[Note]:
    """A latent cannot be split over GPUs, and KV heads cannot be split over more GPUs than there are heads."""
    model, tp = settings.model, settings.tp

    def factor(gpus: int) -> float:
        return model.kv_bytes_per_token(gpus, settings.kv_dtype) / (model.kv_bytes_per_token(1, settings.kv_dtype) or 1)

    if factor(tp) < 1.5:  # a small part, such as an indexer's keys, may be copied at any degree
        return []
    lean_tp = max(gpus for gpus in range(1, tp) if tp % gpus == 0 and factor(gpus) < 1.5)
    return [
        Note(
            f"At --tp {tp}, {model} keeps copies of the same KV on several GPUs, so a token needs {factor(tp):.3g} "
            f"times the memory. With --dp {settings.dp * tp // lean_tp} --tp {lean_tp} the same GPUs hold different "
            "tokens, and copy the attention and dense weights instead."
        )
    ]
