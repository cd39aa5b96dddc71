"""The figures that `kvsim model` shows. docs/reference/models.md defines them."""

import math
from collections.abc import Mapping

from kvsim.config.settings import Settings
from kvsim.costs.gpu import GPUS
from kvsim.costs.hf_config import load_model
from kvsim.costs.model import Model
from kvsim.costs.models.layer import Layer
from kvsim.deployment.layout import GroupPlan
from kvsim.deployment.memory import MemoryPlan
from kvsim.deployment.spare_memory import spare_bytes
from kvsim.results.text.captions import Document
from kvsim.simulation.grid import expand
from kvsim.simulation.scenario import Scenario
from kvsim_base.errors import InputError
from kvsim_base.notes import Level, Note, warning

_KV_DTYPE_NAMES = {"bf16": "16-bit", "fp16": "16-bit"}


def model_document(name: str, given: Mapping[str, object]) -> Document:
    """Describes a model, and its pool under these settings. A model that does not fit has no pool."""
    model = load_model(name)
    values = {"policy": "lru", **given, "model": model}
    settings, *others = expand(values)
    if others:
        raise InputError("a model is described for one setup; give each setting one value")
    scenario = _fitting(settings)
    pool = _pool(scenario.memory) if scenario else None
    notes = [*(scenario.notes if scenario else model.notes), *_room_notes(settings, pool)]
    fitting = (
        _fewest_gpus(model, {**values, "gpu": gpu}) for gpu in {**GPUS, settings.gpu.name: settings.gpu}.values()
    )
    return {
        "schema": 1,
        "model": model.name,
        **_sizes(model),
        "weights_by_precision": dict(model.weights.by_precision),
        "config": {key: settings.plain()[key] for key in ("engine", "gpu", "tp", "dp")}
        | {"kv_dtype": _KV_DTYPE_NAMES.get(settings.served_kv_dtype, settings.served_kv_dtype)},
        "layers": [_layer(layer, count, settings) for layer, count in model.layers],
        "pool": pool,
        "fits": list(filter(None, fitting)),
        "notes": list(map(str, notes)),
    }


def _sizes(model: Model) -> Document:
    """Gives the figures of the model alone: on one GPU, with 16-bit KV."""
    kinds = model.cached_layers(1, "bf16")
    return {
        "kv_bytes_per_token": round(sum(kept.count * kept.bytes_per_token for kept in kinds if kept.kind == "full")),
        "window_layers": model.sliding_layers,
        "window_tokens": model.window_tokens,
        "window_bytes_per_token": round(sum(kept.count * kept.bytes_per_token for kept in kinds if kept.span_tokens)),
        "state_bytes": model.state_bytes,
        "total_params": model.total_weights,
        "active_params": model.active_weights + model.head_weights,
        "vision_params": None if model.has_towers else 0,
        "weight_bytes": model.weight_bytes,
        "weight_bytes_exact": not any(note.level is Level.WARNING for note in model.notes),
        "default_kv_dtype": _KV_DTYPE_NAMES.get(model.default_kv_dtype, model.default_kv_dtype),
        "max_model_len": model.max_model_len,
        "quantization": model.quantization,
        "params_from": "formulas",
        "note": " ".join(note.text for note in model.notes) or None,
    }


def _layer(layer: Layer, count: int, settings: Settings) -> Document:
    keys = "kind", "span_tokens", "bytes_per_token", "state_bytes"
    kept = [{key: getattr(part, key) for key in keys} for part in layer.cached(settings.tp, settings.served_kv_dtype)]
    return {"layer": str(layer), "count": count, "params": layer.weights, "keeps": kept}


def _fitting(settings: Settings) -> Scenario | None:
    """Plans the run, unless there is no room for a block. Settings that are wrong in another way are refused."""
    block_bytes = Scenario(settings.changed(capacity="unlimited")).memory.block_bytes
    return Scenario(settings) if spare_bytes(settings) >= block_bytes else None


def _room_notes(settings: Settings, pool: Document | None) -> list[Note]:
    if pool is None:
        return [warning(f"{settings.model} leaves no KV memory on {settings.dp * settings.tp} x {settings.gpu}.")]
    if (pool["longest_sequences"] or 1) < 1 and settings.engine == "vllm":
        return [warning("the pool cannot hold the longest sequence, so vLLM needs a smaller --max-model-len to start.")]
    return []


def _fewest_gpus(model: Model, values: Mapping[str, object]) -> Document | None:
    for settings in expand({**values, "tp": model.parallel_degrees}):
        if scenario := _fitting(settings):
            pool = _pool(scenario.memory)
            sizes = {key: pool[key] for key in ("capacity_bytes", "longest_sequences")}
            return {"gpu": settings.gpu.name, "tp": settings.tp, **sizes}
    return None


def _pool(memory: MemoryPlan) -> Document:
    length = memory.settings.max_model_len or memory.settings.model.max_model_len
    blocks = sum(_sequence_blocks(group, length, memory.block_size) for group in memory.groups) if length else None
    return {
        "block_size": memory.block_size,
        "block_bytes": memory.block_bytes,
        "groups": list(map(str, memory.groups)),
        "capacity_blocks": memory.capacity_blocks,
        "capacity_bytes": memory.capacity_bytes,
        "capacity_tokens": memory.capacity_blocks // len(memory.groups) * memory.block_size,
        "longest_sequences": memory.capacity_blocks / blocks if blocks else None,
    }


def _sequence_blocks(group: GroupPlan, tokens: int, block_size: int) -> int:
    """Counts a decoding sequence's blocks in a group. A window straddles blocks, and a state is copied to the next."""
    whole = math.ceil(tokens / block_size)
    if group.kind == "full":
        return whole
    return min(whole, math.ceil(max(group.span_tokens, 1) / block_size) + 1)
