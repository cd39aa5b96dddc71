"""Which kind each layer is. Families say so in many ways, and each way is one function here."""

from collections.abc import Callable

from kvsim.costs.models.config import Config, Fields, is_set
from kvsim.costs.models.feed_forward import EXPERT_COUNT_KEYS
from kvsim.costs.models.latent import COMPRESSION_RATIOS
from kvsim.costs.models.length import longest_context
from kvsim_base.errors import brief

FULL, SLIDING = "full_attention", "sliding_attention"
_LIST_KEYS = "layer_types", "layers_block_type", "hybrid_override_pattern"
_SYNONYMS = {
    **dict.fromkeys(["attention", "*", "G", "deepseek_sparse_attention", "indexed_attention"], FULL),
    "L": SLIDING,
    "M": "mamba",
    "-": "mlp",
    "E": "moe",
}
_MLP_KINDS = {"dense": "mlp", "sparse": "moe", "moe": "moe", "hash_moe": "moe"}


def _listed(config: Config, key: str, layers: int) -> list[str]:
    return list(map(str, config.items(key, layers)))


def _numbered(kinds: dict[int, str]) -> Callable[[Fields, str, int], list[str]]:
    def layout(config: Fields, key: str, layers: int) -> list[str]:
        numbers = config.counts(key, layers)
        if strange := set(numbers) - set(kinds):
            raise config.error(
                f"{key} holds {min(strange)}, which is not modelled; known: {', '.join(map(str, kinds))}"
            )
        return [kinds[number] for number in numbers]

    return layout


def _last_of_each(period: int, other_kind: str, layers: int) -> list[str]:
    return [other_kind if (index + 1) % period else FULL for index in range(layers)]


def _kimi_delta(config: Config, key: str, layers: int) -> list[str]:
    section = config.section(key)
    if not (from_one := section.counts("kda_layers")):
        raise section.error("kda_layers is missing, and no other linear attention is modelled here")
    return ["kda" if index + 1 in from_one else FULL for index in range(layers)]


def _block_sparse(config: Config, key: str, layers: int) -> list[str]:
    section = config.section(key)
    if not section.flag("use_sparse_attention", default=True):
        return [FULL] * layers
    return _numbered({0: FULL, 1: "minimax_m3_sparse"})(section, "sparse_attention_freq", layers)


def _attention_period(config: Config, key: str, layers: int) -> list[str]:
    period, offset = config.count(key), config.count("attn_layer_offset", default=0)
    return [FULL if index % period == offset else "mamba" for index in range(layers)]


def _at_indices(kind: str, other_kind: str) -> Callable[[Fields, str, int], list[str]]:
    def layout(config: Fields, key: str, layers: int) -> list[str]:
        indices = config.counts(key)
        return [kind if index in indices else other_kind for index in range(layers)]

    return layout


def _chunks(config: Config, key: str, layers: int) -> list[str]:
    period = config.count("no_rope_layer_interval", default=4)
    if config.get("no_rope_layers"):
        return _numbered({0: FULL, 1: "chunked_attention"})(config, "no_rope_layers", layers)
    return _last_of_each(period, "chunked_attention", layers)


def _window_pattern(config: Config, key: str, layers: int) -> list[str]:
    if isinstance(letters := config.get(key), str) and letters.isalpha():
        return [letters[index % len(letters)] for index in range(layers)]
    return _last_of_each(config.count(key), SLIDING, layers)


# The first of these keys that is set decides.
_LAYOUTS: dict[str, Callable[[Config, str, int], list[str]]] = {
    **dict.fromkeys(_LIST_KEYS, _listed),
    "compress_ratios": _numbered({ratio: kind for kind, ratio in COMPRESSION_RATIOS.items()}),
    "hybrid_layer_pattern": _numbered({0: FULL, 1: SLIDING}),
    "attn_type_list": _numbered({0: "lightning", 1: FULL}),
    "linear_attn_config": _kimi_delta,
    "sparse_attention_config": _block_sparse,
    "cross_attention_layers": _at_indices("cross_attention", FULL),
    "attn_layer_indices": _at_indices(FULL, "mamba"),
    "attn_layer_period": _attention_period,
    "full_attention_interval": lambda config, key, layers: _last_of_each(config.count(key), "linear_attention", layers),
    "attention_chunk_size": _chunks,
    "sliding_window_pattern": _window_pattern,
}


def layer_kinds(config: Config) -> list[str]:
    """Names the kind of each layer, leaving out the MLPs that follow in most families."""
    layers, has_window = _layer_count(config), _has_window(config)
    synonyms = _SYNONYMS | {"linear_attention": config.family.linear_attention}

    def kinds_by(key: str) -> list[str]:
        kinds = [synonyms.get(kind, kind) for kind in _LAYOUTS[key](config, key, layers)]
        return [FULL if kind == SLIDING and not has_window else kind for kind in kinds]

    first_sliding = config.count("max_window_layers", default=0)
    keys = [key for key in _LAYOUTS if is_set(config.get(key))]
    if not keys:
        return [SLIDING if has_window and index >= first_sliding else FULL for index in range(layers)]
    deciding, *others = [key for key in keys if config.states(key)] or keys
    kinds = kinds_by(deciding)
    if disagreeing := [key for key in others if kinds_by(key) != kinds]:
        raise config.error(f"{deciding} and {disagreeing[0]} disagree on what the layers are; remove one of them")
    if has_window and SLIDING not in kinds and deciding not in ("layer_types", "compress_ratios"):
        config.warn(f"sliding_window is not applied, as {deciding} makes no layer slide")
    return kinds


def _layer_count(config: Config) -> int:
    listed = config.peek(*_LIST_KEYS)
    length = len(listed) if isinstance(listed, list | str) else 0
    if length and not config.family.mlp_in_every_layer:
        return length
    return config.count("num_hidden_layers", "n_layer", "n_layers", "num_layers", default=length or None, most=10_000)


def _has_window(config: Config) -> bool:
    """A window that covers the longest context is none."""
    window = config.count("sliding_window", "sliding_window_size", default=0)
    return config.flag("use_sliding_window", default=True) and 0 < window < (longest_context(config) or window + 1)


def mlp_kinds(config: Config, layers: int) -> list[list[str]]:
    """Names what follows the attention or recurrence of each layer: an MLP, experts, or both."""
    if config.count(*EXPERT_COUNT_KEYS, default=0) <= 1:
        return [["mlp"]] * layers
    if config.peek("enable_moe_block") is not None:
        return [["mlp", "moe"] if config.flag("enable_moe_block") else ["mlp"]] * layers
    with_experts = _layers_with_experts(config, layers)
    if not config.get("mlp_layer_types"):
        return [["moe" if index in with_experts else "mlp"] for index in range(layers)]
    names = _listed(config, "mlp_layer_types", layers)
    if strange := [name for name in names if name not in _MLP_KINDS]:
        raise config.error(f"mlp_layer_types holds {brief(strange[0])}, which is not modelled; use dense or sparse")
    return [[_MLP_KINDS[name]] for name in names]


def _layers_with_experts(config: Config, layers: int) -> set[int]:
    first = config.count("first_k_dense_replace", "moe_layer_start_index", "num_dense_layers", default=0)
    step = config.count("decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval", default=0) or 1
    if isinstance(config.get("moe_layer_freq"), list):
        return {index for index, has in enumerate(config.counts("moe_layer_freq", layers)) if has}
    if isinstance(joined := config.get("moe_layers_enum"), str):
        return set(config.inner("moe_layers_enum", {"layers": joined.split(",")}).counts("layers"))
    if listed := config.counts("moe_layers") or config.counts("moe_layers_enum"):
        return set(listed)
    period = config.count("expert_layer_period", "moe_layer_freq", default=0) or 1
    offset = config.count("expert_layer_offset", default=0)
    regular = {index for index in range(first, layers) if (index + 1) % step == 0 and index % period == offset}
    return regular - set(config.counts("mlp_only_layers"))
