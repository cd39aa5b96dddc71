"""The engines whose rules kvsim can follow. A new one is one file and one line here."""

from kvsim.config.conditions import HYBRID_MANAGER
from kvsim.config.settings import Settings
from kvsim.engines.engine import Engine
from kvsim.engines.marconi import MarconiEngine
from kvsim.engines.megatron import MegatronEngine
from kvsim.engines.sglang import SglangEngine
from kvsim.engines.vllm import VllmEngine

ENGINES: dict[str, Engine] = {
    "vllm": VllmEngine(),
    "sglang": SglangEngine(),
    "megatron": MegatronEngine(),
    "marconi": MarconiEngine(),
}


def engine_of(settings: Settings) -> Engine:
    """Without vLLM's layer groups, a hybrid's states follow Megatron-LM's rules."""
    lacks_groups = settings.engine == "vllm" and settings.model.mamba_layers and not HYBRID_MANAGER.holds(settings)
    return ENGINES["megatron" if lacks_groups else settings.engine]
