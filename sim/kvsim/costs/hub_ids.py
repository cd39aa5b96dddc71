"""The Hugging Face ids of the presets. A quantized copy has other weights, so it is not listed."""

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
}


def preset_of(hub_id: str) -> str | None:
    """Finds the preset that has this model's geometry."""
    return next((preset for preset, ids in _IDS.items() if hub_id.lower() in map(str.lower, ids)), None)
