"""How a replica's KV memory divides into blocks."""

from kvsim.config.settings import Settings
from kvsim.deployment.layout import layout_notes, plan_layout
from kvsim.deployment.spare_memory import capacity_notes, default_blocks
from kvsim_base.errors import InputError
from kvsim_base.notes import Note
from kvsim_base.units import Capacity, format_bytes


class MemoryPlan:
    """The size of a block and of the pool, on all GPUs of a replica together. Making one checks that they can be."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.notes: list[Note] = []
        self._check_model()
        layout = plan_layout(settings)
        self.block_size, self.block_bytes, self.groups = layout.block_size, layout.block_bytes, layout.groups
        self.is_uniform = layout.is_uniform
        self._check_retention()
        self.notes += layout_notes(settings, layout)
        if settings.capacity is None:
            self.capacity_blocks = default_blocks(settings, self.block_bytes)
        else:
            self.capacity_blocks = self.blocks_of("--capacity", settings.capacity, may_be_zero=False)
        self.capacity_bytes = self.capacity_blocks * self.block_bytes
        self.notes += capacity_notes(settings, self.capacity_bytes)
        state_groups = sum(group.kind == "state" for group in self.groups)
        self.state_slots = self.capacity_blocks // state_groups if state_groups else 0
        """The most recurrent states, of all layers, that there is room for."""

    def blocks_of(self, flag: str, capacity: Capacity | None, may_be_zero: bool = True) -> int:
        blocks = self._blocks(capacity) if capacity else 0
        if capacity and blocks == 0 and (capacity.amount or not may_be_zero):
            block = f"{format_bytes(self.block_bytes)}, {self.block_size} tokens"
            raise InputError(f"{flag} {capacity} is less than one block ({block}); give more")
        return blocks

    def _blocks(self, capacity: Capacity) -> int:
        """A capacity in tokens holds that many in every group."""
        return capacity.blocks(self.block_size, self.block_bytes) * (
            len(self.groups) if capacity.unit == "tokens" else 1
        )

    def _check_retention(self) -> None:
        interval, size = self.settings.prefix_cache_retention_interval, self.block_size
        if not self.is_uniform and isinstance(interval, int) and interval % size:
            raise InputError(
                f"--prefix-cache-retention-interval {interval} is no multiple of the block size, which is {size} "
                f"tokens for {self.settings.model}; use {-(-interval // size) * size}"
            )

    def _check_model(self) -> None:
        model = self.settings.model
        model.check_parallelism(self.settings.tp)
        if self.settings.kv_dtype == "fp8_ds_mla" and model.attention.kv_heads:
            raise InputError(f"--kv-dtype fp8_ds_mla is for models with latent attention, not {model}; use fp8")
