"""What cannot go with prefill and decode on separate replicas."""

from collections.abc import Iterator

from kvsim.config.conditions import HYBRID_MANAGER
from kvsim.config.settings import Settings


def disaggregation_objections(settings: Settings) -> Iterator[str]:
    if not settings.prefill_replicas:
        return
    lacks_groups = settings.model.mamba_layers and not HYBRID_MANAGER.holds(settings)
    mends = {
        "is modelled under vLLM's rules alone; use --engine vllm": settings.engine != "vllm",
        "needs a clock and a scheduler; use --mode serving": settings.mode != "serving",
        "is not modelled with swap; use --preemption recompute": settings.preemption == "swap",
        "is not modelled with --token-eviction; leave out one of them": settings.token_eviction is not None,
        "is not modelled with --prefetch-s; leave out one of them": settings.prefetches,
        "sends recurrent states only as vLLM's layer groups; leave out --state-fraction and "
        "--no-hybrid-kv-cache-manager": lacks_groups,
    }
    yield from (f"--prefill-replicas {mend}" for mend, applies in mends.items() if applies)
