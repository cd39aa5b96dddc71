"""The GPU memory that is left for KV, which is the default capacity. See docs/how-it-works/memory.md.

An engine measures what it needs beside the weights when it starts. Here that is an estimate.
"""

from collections.abc import Callable
from dataclasses import replace

from kvsim.config.settings import Settings
from kvsim_base.errors import InputError
from kvsim_base.notes import Note
from kvsim_base.units import GIB, format_bytes

_MIB = 1 << 20
# On each GPU. These three were fitted to the pools of six vLLM servers.
_BUFFER_BYTES = 200 * _MIB
_GRAPH_BYTES_A_LAYER = 6 * _MIB
_COMMUNICATION_BYTES = 400 * _MIB
_CONTEXT_BYTES = 512 * _MIB  # an assumption: what CUDA itself takes in a process


def default_blocks(settings: Settings, block_bytes: int) -> int:
    """Returns how many blocks fit into the spare memory, and refuses a setup in which none does."""
    if (spare := spare_bytes(settings)) >= block_bytes:
        return spare // block_bytes
    larger = (replace(settings, tp=2**power) for power in range(11) if 2**power > settings.tp)
    enough = next((other.tp for other in larger if spare_bytes(other) >= block_bytes), None)
    mends = [f"--tp {enough} or more"] if enough else []
    if spare_bytes(replace(settings, max_num_batched_tokens=1)) >= block_bytes:
        mends.append("a smaller --max-num-batched-tokens")
    if spare_bytes(replace(settings, gpu_memory_utilization=1.0)) >= block_bytes:
        mends.append("a higher --gpu-memory-utilization")
    raise InputError(
        f"the weights of {settings.model} ({format_bytes(settings.model.weight_bytes)}) leave no KV memory on "
        f"{settings.dp * settings.tp} x {settings.gpu}; use {', '.join([*mends, 'a larger --gpu'])}, or an explicit "
        "--capacity as a what-if"
    )


def capacity_notes(settings: Settings, capacity_bytes: int) -> list[Note]:
    """Says what a user should know of how this capacity sits on the GPUs."""
    notes = []
    if settings.capacity is None and (own := settings.gpu.own_profile) and own.device_type == "cpu":
        notes.append(Note("A CPU profile has no GPU memory, so the default capacity is an h100's."))
    if capacity_bytes > (most_bytes := spare_bytes(settings)):
        spare, gpus = format_bytes(max(most_bytes, 0)), f"{settings.tp} x {settings.gpu}"
        notes.append(Note(f"A capacity above the {spare} left beside the weights on {gpus} is a what-if."))
    return notes


def spare_bytes(settings: Settings) -> int:
    """Returns the KV memory of one rank, on its `tp` GPUs together. It is negative if the weights do not fit."""
    budget = _BUDGETS.get(settings.engine, _vllm_budget) if settings.reserve_memory else _whole_share
    return int(budget(settings)) * settings.tp - _rank_weight_bytes(settings)


def _rank_weight_bytes(settings: Settings) -> int:
    """A rank holds its share of the routed experts, and all other weights."""
    model = settings.model
    expert_bytes = round(model.expert_weights * model.bytes_per_expert_weight)
    return model.weight_bytes - expert_bytes + expert_bytes // settings.dp


def _whole_share(settings: Settings) -> float:
    return settings.gpu.memory_bytes * (settings.gpu_memory_utilization or 1)


def _vllm_budget(settings: Settings) -> float:
    """vLLM takes all free memory but a margin. A share of the memory, if one is given, caps that."""
    model, total_bytes = settings.model, settings.gpu.cuda_bytes
    activation_bytes = _activation_bytes(settings)
    graph_bytes = (model.attention_layers + model.mamba_layers) * _GRAPH_BYTES_A_LAYER
    free_bytes = total_bytes - _CONTEXT_BYTES - max(GIB, 0.75 * activation_bytes)
    allowed_bytes = min(free_bytes, total_bytes * (settings.gpu_memory_utilization or 1))
    return allowed_bytes - activation_bytes - graph_bytes - _BUFFER_BYTES - _communication_bytes(settings)


def _activation_bytes(settings: Settings) -> float:
    """Estimates their peak on one GPU: in the MLP of a full step, or in the 32-bit logits of a full batch."""
    model, tokens = settings.model, settings.max_num_batched_tokens
    # In hidden vectors a token: four whole ones, and three of an MLP that is four times as wide and split by TP.
    vectors = 4 + 3 * 4 / settings.tp
    vectors += 2 * (settings.expert_ranks - 1)  # the other ranks' tokens, on their way to the experts and back
    logit_bytes = min(settings.max_num_seqs, tokens) * model.vocabulary * 4
    return max(tokens * vectors * model.hidden_size * 2, logit_bytes)


def _communication_bytes(settings: Settings) -> int:
    return _COMMUNICATION_BYTES if settings.tp * settings.expert_ranks > 1 else 0


def _sglang_budget(settings: Settings) -> float:
    """SGLang gives weights and KV a share of what is free before it loads the weights."""
    free_bytes = settings.gpu.cuda_bytes - _CONTEXT_BYTES - _communication_bytes(settings)
    return free_bytes * (settings.gpu_memory_utilization or _sglang_share(settings))


def _sglang_share(settings: Settings) -> float:
    """Follows SGLang's rule for `mem_fraction_static`, which counts in MiB."""
    memory_mib, ranks = settings.gpu.memory_bytes / _MIB, settings.dp
    gpus, is_large = ranks * settings.tp, memory_mib >= 60 * 1024
    graph_batch = 512 if is_large else 160
    if gpus < 4 and memory_mib < 160 * 1024:
        graph_batch = 256 if is_large else 128
    graphs_mib = 2.0 * graph_batch + 512  # the latter stands for the graphs of prefills
    if ranks > 1:
        graphs_mib += graph_batch * ranks * (4.5 if graph_batch > 300 else 3)
    reserved_mib = 512 + 1.5 * max(settings.max_num_batched_tokens * ranks, 2048) + 128 * gpus + graphs_mib
    return round(1 - max(reserved_mib, 10 * 1024 if is_large else 0) / memory_mib, 3)


_BUDGETS: dict[str, Callable[[Settings], float]] = {"sglang": _sglang_budget}
"""By engine, the bytes of one GPU that weights and KV get. An engine without a rule of its own gets vLLM's."""
