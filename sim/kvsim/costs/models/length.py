"""The longest sequence of a model, as vLLM derives it."""

from kvsim.costs.models.config import Config, Fields

_LENGTH_KEYS = (
    "max_position_embeddings",
    "n_positions",
    "seq_length",
    "max_seq_len",
    "max_sequence_length",
    "max_seq_length",
    "seq_len",
)
_ROPES_ALREADY_SCALED = "yarn", "deepseek_yarn", "deepseek_llama_scaling", "llama3", "longrope", "su"


def longest_context(config: Config) -> int | None:
    """Derives the most tokens that a server may be asked to allow, if the file says."""
    stated = [length for key in _LENGTH_KEYS if (length := config.count(key, default=0, most=10**12))]
    length = config.count("model_max_length", default=0, most=10**40) or min(stated, default=0)
    factors = [rope.number("factor") for rope in _ropes(config) if _kind(rope) not in _ROPES_ALREADY_SCALED]
    factor = next(filter(None, reversed(factors)), 1) if config.family.rope_extends_context else 1
    return int(length * factor) or None


def max_model_len(config: Config) -> int | None:
    """Derives the default of vLLM's --max-model-len."""
    if any(_kind(rope) in ("longrope", "su") for rope in _ropes(config)):
        return config.count("original_max_position_embeddings", default=0) or longest_context(config)
    return longest_context(config)


def _ropes(config: Config) -> list[Fields]:
    """Lists the settings of RoPE: one for the model, or one for each kind of layer."""
    rope = config.section("rope_scaling", "rope_parameters")
    return [rope.section(key) for key, value in rope.stated.items() if isinstance(value, dict)] or [rope]


def _kind(rope: Fields) -> object:
    return rope.get("rope_type", "type")
