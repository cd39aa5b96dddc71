"""How a checkpoint stores its weights, and which KV type it asks for. A method is a function and a table entry."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import msgspec

from kvsim.costs.models.config import Config, Fields, is_set
from kvsim.costs.models.layer import Layer, Matrix
from kvsim.costs.models.module_names import HEAD, Modules, names_of
from kvsim_base.errors import brief

QUANTIZATION_FILE = "hf_quant_config.json"


class Precision(NamedTuple):
    """The bits of a weight with its share of the scales, and whether the products are taken in FP8."""

    label: str
    bits: float
    fp8_products: bool = False


UNQUANTIZED = Precision("16-bit", 16)
_FP8, _MXFP4, _NVFP4 = Precision("FP8", 8, True), Precision("MXFP4", 4.25), Precision("NVFP4", 4.5)
_ALGORITHMS = {
    **dict.fromkeys(["FP8", "FP8_PER_CHANNEL_PER_TOKEN"], _FP8),
    **dict.fromkeys(["NVFP4", "W4A16_NVFP4", "NVFP4_AWQ"], _NVFP4),
    **dict.fromkeys(["MXFP4", "FP4"], _MXFP4),
    "FP8_PB_WO": Precision("FP8", 8),
    "MXFP8": Precision("MXFP8", 8.25),
}
_FP8_KV = "FP8", "fp8"
_EXCLUSION_KEYS = "modules_to_not_convert", "ignored_layers", "exclude_modules", "llm_int8_skip_modules"

# The matrices that a rule is for: all linear ones, the routed experts, or those that are named.
Rule = tuple[Literal["linear", "experts"] | Modules, Precision]


class Scheme(msgspec.Struct, frozen=True):
    """Gives each matrix the precision of the first rule that is for it."""

    method: str = "none"
    rules: list[Rule] = []
    fp8_kv: bool = False

    def precision(self, index: int, layer: Layer, matrix: Matrix) -> Precision:
        if matrix.role in ("unquantized", "lookup"):
            return UNQUANTIZED
        by_name = any(isinstance(target, Modules) for target, _ in self.rules)
        return self._first_rule(names_of(index, layer, matrix) if by_name else [], ("linear", matrix.role))

    def head_precision(self) -> Precision:
        """The output head is quantized only if it is named."""
        return self._first_rule(HEAD, ())

    def _first_rule(self, names: list[str], roles: tuple[str, ...]) -> Precision:
        for target, precision in self.rules:
            if target.hold(names) if isinstance(target, Modules) else target in roles:
                return precision
        return UNQUANTIZED


def _algorithm(section: Fields, key: str, name: object) -> Precision:
    if (precision := _ALGORITHMS.get(str(name).upper())) is None:
        section.warn(f"{key} {brief(name)} is unknown, so those weights are taken at 16 bits")
    return precision or UNQUANTIZED


def _fp8(section: Fields, config: Config) -> list[Rule]:
    block = math.prod(section.counts("weight_block_size"))
    rules: list[Rule] = [("linear", _FP8._replace(bits=8 + 32 / block) if block > 1 else _FP8)]
    stated = {"expert_dtype": config.get("expert_dtype")} | section.stated
    for key in ("moe_quant_algo", "expert_dtype"):
        if is_set(stated.get(key)):
            return [("experts", _algorithm(section, key, stated[key])), *rules]
    return rules


def _modelopt(section: Fields, config: Config) -> list[Rule]:
    if (algorithm := section.get("quant_algo")) != "MIXED_PRECISION":
        return [("linear", _algorithm(section, "quant_algo", algorithm))] if algorithm else []
    modules: dict[str, list[str]] = {}
    for name, entry in section.section("quantized_layers").stated.items():
        modules.setdefault(str(section.inner(name, entry).get("quant_algo")), []).append(name)
    if not modules:
        section.warn("quantized_layers is missing, so the weights are taken at 16 bits")
    return [(Modules(section, names), _algorithm(section, "quant_algo", name)) for name, names in modules.items()]


def _compressed_tensors(section: Fields, config: Config) -> list[Rule]:
    named: list[Rule] = []
    linear: list[Rule] = []
    groups = section.section("config_groups")
    for group in map(groups.section, groups.stated):
        if group.get("weights"):
            precision, targets = _tensor_precision(group), group.items("targets") or ["Linear"]
            named.append((Modules(group, targets), precision))
            if "Linear" in targets:
                linear.append(("linear", precision))
    if section.section("sparsity_config").get("format") not in (None, "dense"):
        section.warn("sparsity_config is not applied, so the weights may take less than is counted")
    return named + linear


def _tensor_precision(group: Fields) -> Precision:
    weights, activations = group.section("weights"), group.section("input_activations")
    bits, is_float = weights.count("num_bits", most=32), weights.get("type") == "float"
    scale_bits = 8 if is_float else 16 if weights.flag("symmetric", default=True) else 16 + bits
    fp8_products = is_float and bits == activations.count("num_bits", default=0) == 8
    return Precision(f"{'FP' if is_float else 'INT'}{bits}", bits + scale_bits / _group_size(weights), fp8_products)


def _group_size(section: Fields, default: float = math.inf) -> float:
    """Counts the weights that share a scale. A size of -1 is a whole row, whose scale is too small to count."""
    keys = "group_size", "q_group_size"
    return math.inf if str(section.get(*keys)) == "-1" else section.count(*keys, default=0) or default


def _grouped_integers(section: Fields, config: Config) -> list[Rule]:
    """Reads AWQ or GPTQ, where each group of weights has a 16-bit scale and a zero point."""
    bits = section.count("bits", "w_bit", default=4, most=16)
    precision = Precision(f"INT{bits}", bits + (16 + bits) / _group_size(section, 128))
    by_module = section.section("dynamic").stated
    skipped = [f"re:{pattern[2:]}" for pattern in by_module if pattern.startswith("-:")]
    if len(skipped) < len(by_module):
        section.warn("the sizes that dynamic gives to single modules are not applied")
    for key in ("modules_in_block_to_quantize", "extra_config"):
        if section.get(key):
            section.warn(f"{key} is not applied, so the weights may take more than is counted")
    head = Modules(section, HEAD if section.flag("lm_head") else [])
    return [(Modules(section, skipped), UNQUANTIZED), (head, precision), ("linear", precision)]


def _bitsandbytes(section: Fields, config: Config) -> list[Rule]:
    if section.flag("load_in_8bit"):
        return [("linear", Precision("INT8", 8))]
    # Each 64 weights have a 32-bit scale, or an 8-bit one of which each 256 have a 32-bit scale.
    scale_bits = 8 + 32 / 256 if section.flag("bnb_4bit_use_double_quant") else 32
    return [("linear", Precision("4-bit", 4 + scale_bits / 64))]


_METHODS: dict[str, Callable[[Fields, Config], list[Rule]]] = {
    **dict.fromkeys(["fp8", "fbgemm_fp8"], _fp8),
    **dict.fromkeys(["modelopt", "modelopt_fp4", "modelopt_mixed", "modelopt_mxfp8"], _modelopt),
    **dict.fromkeys(["awq", "awq_marlin", "gptq", "gptq_marlin", "auto-round"], _grouped_integers),
    **dict.fromkeys(["compressed-tensors", "compressed_tensors"], _compressed_tensors),
    "bitsandbytes": _bitsandbytes,
    "mxfp4": lambda section, config: [("experts", _MXFP4)],
    "mxfp8": lambda section, config: [("linear", _ALGORITHMS["MXFP8"])],
}


def read_scheme(config: Config, beside: dict[str, Any] | None) -> Scheme:
    """Reads the `quantization_config` at the top, else the language model's, else the file beside the config."""
    keys = "quantization_config", "compression_config"
    section = config.outer.section(*keys) if config.outer.get(*keys) else config.section(*keys)
    method = str(section.get("quant_method") or "").lower()
    if not section.stated and beside:
        file = config.inner(QUANTIZATION_FILE, beside)
        section = file.section("quantization") if file.get("quantization") else file
        method = "modelopt" if file.get("producer", "quant_method") else ""
    if not section.stated:
        return Scheme()
    fp8_kv = _asks_for_fp8_kv(section, is_heeded=method.startswith(("modelopt", "compressed")))
    if not method and section.get("quant_algo"):
        method = "modelopt"
    if method not in _METHODS:
        section.warn(f"quant_method {brief(method)} is unknown, so the weights are taken at 16 bits")
        return Scheme()
    excluded = [name for key in _EXCLUSION_KEYS for name in section.items(key)]
    if not section.get("moe_quant_algo"):  # `ignore` then lists what stays FP8
        excluded += section.items("ignore")
    rules: list[Rule] = [(Modules(section, excluded), UNQUANTIZED), *_METHODS[method](section, config)]
    return Scheme(method, [(target, precision) for target, precision in rules if target], fp8_kv)


def _asks_for_fp8_kv(section: Fields, is_heeded: bool) -> bool:
    key = next((key for key in ("kv_cache_scheme", "kv_cache_quant_algo") if is_set(section.get(key))), None)
    if key is None:
        return False
    asked = section.get(key)
    if not is_heeded:
        section.warn(
            f"{key} asks for quantized KV, but vLLM heeds that only in a file that names ModelOpt or "
            "compressed-tensors, so `auto` is taken as 16 bits; --kv-dtype fp8 changes that"
        )
        return False
    if not (section.section(key).count("num_bits", default=8) == 8 if isinstance(asked, dict) else asked in _FP8_KV):
        raise section.error(f"{key} is {brief(asked)}, and only FP8 KV is modelled; remove it and give --kv-dtype")
    return True
