"""The model, and the GPUs that serve it."""

from kvsim.config import conditions as when
from kvsim.config.settings.group import settings_group
from kvsim.costs.gpu import Gpu, load_gpu
from kvsim.costs.hf_config import load_model
from kvsim.costs.host import Host, load_host
from kvsim.costs.model import KV_ELEMENT_BYTES, Model
from kvsim.costs.profile import LAYOUTS, SLOT_MAPPINGS, SWAP_KERNELS
from kvsim_base.options import choice, integer, number, option, switch
from kvsim_base.units import abbreviated_count

_GROUP = "Model and GPU"
_TIMED = when.SERVING, when.GPU_STEP_TIME
_VLLM_KV_DTYPES = {"bfloat16": "bf16", "float16": "fp16", "fp8_inc": "fp8"}


def _kv_dtype(wanted: object) -> str:
    name = choice(*KV_ELEMENT_BYTES, *_VLLM_KV_DTYPES)(wanted)
    return str(_VLLM_KV_DTYPES.get(name, name))


def _max_model_len(wanted: object) -> int | None:
    return None if str(wanted).lower() in ("auto", "-1") else int(integer(1)(abbreviated_count(wanted)))


@settings_group
class HardwareSettings:
    model: Model = option(
        "llama-3.1-8b",
        load_model,
        "A preset, a Hugging Face id, or a config.json or its folder.",
        _GROUP,
        harmless=True,
    )
    gpu: Gpu = option(
        "h100",
        load_gpu,
        "A preset, or a profile from `kvsim calibrate`.",
        _GROUP,
        needs=when.GPU_IN_USE,
        harmless=True,
    )
    tp: int = option(
        1,
        integer(1, 1024),
        "GPUs that share one replica, or one of its --dp ranks, by tensor parallelism.",
        _GROUP,
        harmless=True,
        aliases=("tensor_parallel_size",),
    )
    kv_dtype: str = option(
        "auto",
        _kv_dtype,
        "auto (what vLLM picks for the model), bf16, fp8 or fp8_ds_mla.",
        _GROUP,
        harmless=True,
        aliases=("kv_cache_dtype",),
    )
    gpu_memory_utilization: float | None = option(
        None,
        number(0.001, 1),
        "The share of a GPU's memory that the engine may use. Default: the engine's own rule.",
        _GROUP,
        needs=when.DEFAULT_CAPACITY,
        harmless=True,
        before=0.9,
    )
    reserve_memory: bool = option(
        True,
        switch,
        "Leave room for activations and CUDA graphs in the default capacity.",
        _GROUP,
        needs=when.DEFAULT_CAPACITY,
        harmless=True,
        before=False,
    )
    max_model_len: int | None = option(
        None, _max_model_len, "Warn of prompts with more tokens than this. Default: the model's.", _GROUP, harmless=True
    )
    step_ms: float | None = option(
        None, number(1e-6, 1e6), "A fixed step time in place of the GPU's.", _GROUP, needs=when.SERVING
    )
    host: Host = option(
        "default",
        load_host,
        "The host's overheads: default, none, or a file from `kvsim validate --fit`.",
        _GROUP,
        needs=_TIMED,
        harmless=True,
        before="none",
    )
    max_cudagraph_capture_size: int = option(
        512, integer(0), "Steps of more tokens are launched kernel by kernel.", _GROUP, needs=_TIMED, harmless=True
    )
    expert_parallel: bool = option(
        False,
        switch,
        "Each GPU holds whole experts, and not a slice of every one.",
        _GROUP,
        needs=(*_TIMED, when.SPREAD_EXPERTS),
        harmless=True,
        aliases=("enable_expert_parallel",),
    )
    detailed_steps: bool = option(
        True,
        switch,
        "Turn off for the profiles and the plain roofline of kvsim's first release.",
        _GROUP,
        needs=when.SERVING,
        harmless=True,
        before=False,
    )
    slot_mapping: str = option(
        "gpu",
        choice(*SLOT_MAPPINGS),
        "Where slots are mapped: gpu, numpy or torch.",
        _GROUP,
        needs=_TIMED,
    )
    sampling_mask: bool = option(False, switch, "Each step also returns the sampling mask.", _GROUP, needs=_TIMED)
    swap_kernel: str = option(
        "tuned",
        choice(*SWAP_KERNELS),
        "How blocks are copied: tuned or per-page.",
        _GROUP,
        needs=(when.COPIES, when.SERVING),
    )
    kv_layout: str = option(
        "per-layer", choice(*LAYOUTS), "per-layer or block-outermost.", _GROUP, needs=(when.COPIES, when.SERVING)
    )
