"""Megatron-LM's rules for a hybrid model's states, under vLLM's scheduler."""

from collections.abc import Iterator

from kvsim.cache.megatron import MegatronCache
from kvsim.cache.paged import PagedCache
from kvsim.config.settings import Settings
from kvsim.deployment.assembly import Assembly
from kvsim.deployment.memory import MemoryPlan
from kvsim.engines.engine import wants_lower_tiers
from kvsim.engines.vllm import VllmEngine
from kvsim_base.notes import Note, warning
from kvsim_base.units import format_bytes

_STATE_FRACTION = 0.5


class MegatronEngine(VllmEngine):
    """Megatron-LM's cache, where recurrent states have a budget of their own, under vLLM's scheduler."""

    def objections(self, settings: Settings) -> Iterator[str]:
        if wants_lower_tiers(settings) and settings.model.mamba_layers:
            yield (
                f"the recurrent states of {settings.model} are not modelled below the GPU with swap, or under "
                "Megatron-LM's rules; leave out swap, and for lower tiers use vLLM's layer groups (no --state-fraction)"
            )
        yield from super().objections(settings)

    def memory(self, settings: Settings) -> MemoryPlan:
        memory = super().memory(settings)
        if settings.model.mamba_layers:
            _set_aside_states(memory, settings)
        return memory

    def cache(self, assembly: Assembly, replica: int) -> PagedCache:
        if not assembly.settings.model.mamba_layers:
            return super().cache(assembly, replica)
        return MegatronCache(self.layer_group(assembly, replica), assembly.deployment.memory.state_slots)


def _set_aside_states(memory: MemoryPlan, settings: Settings) -> None:
    """Their budget comes out of a capacity in bytes, and on top of one in blocks or tokens."""
    share, state_bytes = settings.state_fraction or _STATE_FRACTION, settings.model.state_bytes_at_16_bits
    if settings.capacity is None or settings.capacity.unit == "bytes":
        memory.capacity_blocks = max(int(memory.capacity_blocks * (1 - share)), 1)
    kv_bytes = memory.capacity_blocks * memory.block_bytes
    memory.state_slots = int(kv_bytes * share / (1 - share)) // state_bytes
    memory.capacity_bytes = kv_bytes + memory.state_slots * state_bytes
    memory.notes.append(
        Note(
            f"{settings.model} is a hybrid, so a hit ends at a stored state ({format_bytes(state_bytes)} each), by "
            f"Megatron-LM's rules. States get {share:.0%} of the capacity (--state-fraction); those of running "
            "requests are not counted."
        )
    )
    if memory.state_slots == 0:
        memory.notes.append(warning("a capacity has no room for one recurrent state, so nothing hits; raise it."))
