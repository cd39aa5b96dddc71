"""Finds a model by its Hugging Face id: among the presets, in the local cache, or on the hub."""

from pathlib import Path

from kvsim.costs.models.quantization import QUANTIZATION_FILE
from kvsim_base.errors import InputError, brief

# A quantized copy has other weights than its preset, so it is not listed.
_IDS = {
    "opt-125m": ["facebook/opt-125m"],
    "llama-3.1-8b": [
        "meta-llama/Llama-3.1-8B",
        "meta-llama/Llama-3.1-8B-Instruct",
        "meta-llama/Meta-Llama-3.1-8B",
        "meta-llama/Meta-Llama-3.1-8B-Instruct",
    ],
    "llama-3.1-70b": [
        "meta-llama/Llama-3.1-70B",
        "meta-llama/Llama-3.1-70B-Instruct",
        "meta-llama/Meta-Llama-3.1-70B",
        "meta-llama/Meta-Llama-3.1-70B-Instruct",
        "meta-llama/Llama-3.3-70B-Instruct",
    ],
    "qwen3-8b": ["Qwen/Qwen3-8B"],
    "qwen3-32b": ["Qwen/Qwen3-32B"],
    "qwen3-30b-a3b": ["Qwen/Qwen3-30B-A3B"],
    "deepseek-v3": [
        "deepseek-ai/DeepSeek-V3",
        "deepseek-ai/DeepSeek-V3-Base",
        "deepseek-ai/DeepSeek-V3-0324",
        "deepseek-ai/DeepSeek-R1",
        "deepseek-ai/DeepSeek-R1-0528",
    ],
    "gemma-3-27b": ["google/gemma-3-27b-it", "google/gemma-3-27b-pt"],
    "gpt-oss-120b": ["openai/gpt-oss-120b"],
    "jamba-1.5-mini": ["ai21labs/AI21-Jamba-1.5-Mini", "ai21labs/AI21-Jamba-Mini-1.5"],
    "nemotron-h-8b": ["nvidia/Nemotron-H-8B-Base-8K"],
    "qwen3-235b-a22b": ["Qwen/Qwen3-235B-A22B"],
    "qwen3-next-80b": ["Qwen/Qwen3-Next-80B-A3B-Instruct", "Qwen/Qwen3-Next-80B-A3B-Thinking"],
    "qwen3.5-27b": ["Qwen/Qwen3.5-27B"],
    "qwen3.5-35b-a3b": ["Qwen/Qwen3.5-35B-A3B"],
    "deepseek-v3.2": ["deepseek-ai/DeepSeek-V3.2"],
    "deepseek-v4-flash": ["deepseek-ai/DeepSeek-V4-Flash"],
    "kimi-k2.5": ["moonshotai/Kimi-K2.5"],
    "glm-5": ["zai-org/GLM-5"],
    "minimax-m2.5": ["MiniMaxAI/MiniMax-M2.5"],
    "llama-4-maverick": ["meta-llama/Llama-4-Maverick-17B-128E-Instruct"],
    "gemma-4-26b-a4b": ["google/gemma-4-26B-A4B", "google/gemma-4-26B-A4B-it"],
    "gpt-oss-20b": ["openai/gpt-oss-20b"],
    "nemotron-3-nano": ["nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16"],
}


def preset_of(hub_id: str) -> str | None:
    """Finds the preset that has this model's geometry."""
    return next((preset for preset, ids in _IDS.items() if hub_id.lower() in map(str.lower, ids)), None)


def config_of(hub_id: str) -> Path:
    """Finds a model's `config.json` in the Hugging Face cache. If it is not there, downloads what kvsim reads."""
    import huggingface_hub

    try:
        if isinstance(cached := huggingface_hub.try_to_load_from_cache(hub_id, "config.json"), str):
            return Path(cached)
        folder = huggingface_hub.snapshot_download(hub_id, allow_patterns=["config.json", QUANTIZATION_FILE])
        return Path(folder, "config.json")
    except Exception as error:  # those of the library, and of the HTTP client under it, share no other base
        raise InputError(
            f"the model {brief(hub_id, 120)} is no preset, no path here and not in the Hugging Face cache, and the hub "
            f"did not give it ({type(error).__name__}); check the id and HF_TOKEN, or pass --model config.json"
        ) from None
