"""The command lines that start a server under a policy."""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from kvsim.adapters.deployed import CPU_VARIABLE, GPU_VARIABLE, MODEL_VARIABLE, Deployed
from kvsim.adapters.rehearsal import rehearse_pool, rehearse_ranking
from kvsim.adapters.sglang_ranking import refuse_unfit_for_sglang
from kvsim.adapters.tier_follower import refuse_unfit_for_tier
from kvsim.costs.model import Model
from kvsim_base.notes import Note, warning

SCHEDULER_CLASS = "kvsim.adapters.vllm_scheduler.PolicyScheduler"
TIER_OPTIONS = {"eviction_policy": "TierCachePolicy", "cache_policy_module_path": "kvsim.adapters.vllm_tier"}


@dataclass(frozen=True)
class Target:
    """A cache of an engine that a policy can run in."""

    engine: str
    title: str
    checks: tuple[Callable[[Deployed], None], ...]
    """Each raises `InputError` if the policy could not run there."""
    variable: str
    """The one that names the policy."""
    words: Callable[[int], list[str]]
    """The rest of the command, for a CPU tier of this many bytes."""


def _tier_words(cpu_bytes: int) -> list[str]:
    options = {"cpu_bytes_to_use": cpu_bytes, **TIER_OPTIONS}
    config = {"kv_connector": "OffloadingConnector", "kv_role": "kv_both", "kv_connector_extra_config": options}
    return ["vllm", "serve", "MODEL", "--kv-transfer-config", json.dumps(config)]


_GPU_WORDS = ["vllm", "serve", "MODEL", "--scheduler-cls", SCHEDULER_CLASS]
_SGLANG_WORDS = [
    "SGLANG_UNIFIED_RADIX_TREE_CORE_BACKEND=python",
    *("python", "-m", "sglang.launch_server", "--model-path", "MODEL", "--radix-eviction-policy", "kvsim"),
]
TARGETS = {
    "vllm": Target("vllm", "vLLM's GPU pool", (rehearse_pool,), GPU_VARIABLE, lambda _: _GPU_WORDS),
    "vllm-cpu": Target("vllm", "vLLM's CPU tier", (refuse_unfit_for_tier, rehearse_pool), CPU_VARIABLE, _tier_words),
    "sglang": Target(
        "sglang", "SGLang", (refuse_unfit_for_sglang, rehearse_ranking), GPU_VARIABLE, lambda _: _SGLANG_WORDS
    ),
}


def launch_line(target: Target, deployed: Deployed, model: str | None, cpu_bytes: int) -> str:
    """Returns one line for a POSIX shell, which works from any folder."""
    for check in target.checks:
        check(deployed)
    variables = {target.variable: _full_label(deployed)}
    if model:
        variables[MODEL_VARIABLE] = str(Path(model).resolve()) if Path(model).exists() else model
    settings = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    return " ".join([*settings, shlex.join(target.words(cpu_bytes))])


def fallback_warnings(deployed: Deployed) -> list[Note]:
    """Warns if vLLM would start with the policy, and then not use it for this model."""
    model = deployed.model
    if not isinstance(model, Model) or not (model.mamba_layers or model.sliding_layers):
        return []
    return [
        warning(
            f"{model} has window or recurrent layers, and vLLM's adapters follow only full attention in one "
            f"group. The server would log that, and go on under LRU instead of {deployed.plugin}."
        )
    ]


def _full_label(deployed: Deployed) -> str:
    label, recipe = deployed.plugin.label, deployed.plugin.recipe
    if recipe is None:
        return label
    return f"{recipe.program.file}{label[label.rindex(f':{recipe.class_name}') :]}"
