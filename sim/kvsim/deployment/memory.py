"""How a replica's KV memory divides into blocks."""

from kvsim.config.settings import Settings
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
        self.block_size = settings.block_size
        self.block_bytes = settings.block_size * settings.model.kv_bytes_per_token(settings.tp, settings.kv_dtype)
        if settings.capacity is None:
            self.capacity_blocks = default_blocks(settings, self.block_bytes)
        else:
            self.capacity_blocks = self.blocks_of("--capacity", settings.capacity, may_be_zero=False)
        self.capacity_bytes = self.capacity_blocks * self.block_bytes
        self.notes += capacity_notes(settings, self.capacity_bytes)
        self.state_slots = 0
        """The recurrent states that a budget of their own holds, where there is one."""

    def blocks_of(self, flag: str, capacity: Capacity | None, may_be_zero: bool = True) -> int:
        blocks = capacity.blocks(self.block_size, self.block_bytes) if capacity else 0
        if capacity and blocks == 0 and (capacity.amount or not may_be_zero):
            block = f"{format_bytes(self.block_bytes)}, {self.block_size} tokens"
            raise InputError(f"{flag} {capacity} is less than one block ({block}); give more")
        return blocks

    def _check_model(self) -> None:
        model = self.settings.model
        model.check_parallelism(self.settings.tp)
        if self.settings.kv_dtype == "fp8_ds_mla" and model.attention.kv_heads:
            raise InputError(f"--kv-dtype fp8_ds_mla is for models with latent attention, not {model}; use fp8")
        if model.sliding_layers:
            self.notes.append(
                Note(f"The sliding-window layers of {model} keep KV for every token, as in a uniform pool.")
            )
