"""How a replica's KV memory divides into blocks."""

from kvsim.config.settings import Settings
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
        self.capacity_blocks = self._default_blocks() if settings.capacity is None else self._given_blocks()
        self.capacity_bytes = self.capacity_blocks * self.block_bytes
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

    def _default_blocks(self) -> int:
        settings = self.settings
        if (own := settings.gpu.own_profile) and own.device_type == "cpu":
            self.notes.append(Note("A CPU profile has no GPU memory, so the default capacity is an h100's."))
        if self._spare_bytes(settings.tp) < self.block_bytes:
            enough = next(2**power for power in range(99) if self._spare_bytes(2**power) >= self.block_bytes)
            raise InputError(
                f"the weights of {settings.model} ({format_bytes(settings.model.weight_bytes)}) leave no KV memory on "
                f"{settings.tp} x {settings.gpu}; use --tp {enough} or more, a larger --gpu, or an explicit --capacity "
                "as a what-if"
            )
        return self._spare_bytes(settings.tp) // self.block_bytes

    def _given_blocks(self) -> int:
        settings = self.settings
        blocks = self.blocks_of("--capacity", settings.capacity, may_be_zero=False)
        if blocks * self.block_bytes > (spare_bytes := self._spare_bytes(settings.tp)):
            spare, gpus = format_bytes(max(spare_bytes, 0)), f"{settings.tp} x {settings.gpu}"
            self.notes.append(Note(f"A capacity above the {spare} left beside the weights on {gpus} is a what-if."))
        return blocks

    def _spare_bytes(self, tp: int) -> int:
        settings = self.settings
        return int(settings.gpu.memory_bytes * settings.gpu_memory_utilization) * tp - settings.model.weight_bytes
