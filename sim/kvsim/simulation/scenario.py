"""What follows from a simulation's settings: the size of its pool, its costs, and what the user should be told."""

from kvsim.cache.copies import Link
from kvsim.config.settings import Settings
from kvsim.costs.break_even import LoadVersusRecompute
from kvsim.costs.step import StepCost, fixed_step
from kvsim.costs.timing import Timing
from kvsim.engines import check_pairing
from kvsim.fleet.routers import RoundRobin
from kvsim.scheduling.limits import SchedulerLimits
from kvsim_base.errors import InputError
from kvsim_base.notes import Note, warning
from kvsim_base.units import Capacity, format_bytes
from kvsim_policies.contract import OfflinePolicy
from kvsim_policies.token_eviction.cap import TokenCap

_USABLE_SHARE = 0.9  # of a GPU's memory: vLLM's gpu_memory_utilization


class Scenario:
    """Making one checks the settings against each other."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.notes: list[Note] = []
        check_pairing(settings)
        self._check_model()
        self._timing = Timing(settings.model, settings.gpu, settings.tp, settings.kv_dtype)
        if settings.step_ms is not None and settings.sampling_mask:
            self.notes.append(Note("--step-ms is the whole step, so --sampling-mask adds nothing to it."))
        if settings.capacity is None and (own := settings.gpu.own_profile) and own.device_type == "cpu":
            self.notes.append(Note("A CPU profile has no GPU memory, so the default capacity is an h100's."))
        self.block_bytes = settings.block_size * settings.model.kv_bytes_per_token(settings.tp, settings.kv_dtype)
        self.capacity_blocks = self._capacity_blocks()
        self.capacity_bytes = self.capacity_blocks * self.block_bytes
        self.state_slots = 0
        if settings.engine == "marconi" and settings.capacity and settings.capacity.unit == "bytes":
            self.capacity_bytes = settings.capacity.amount  # it counts bytes, not blocks
        elif settings.engine == "vllm" and settings.model.mamba_layers:
            self._set_aside_states()
        self.cpu_blocks = self._blocks_of("--cpu-capacity", settings.cpu_capacity)
        self.disk_blocks = self._blocks_of("--disk-capacity", settings.disk_capacity)
        self.swap_blocks = self._blocks_of("--swap-space", settings.swap_space) if settings.preemption == "swap" else 0
        self.offloads = bool(self.cpu_blocks or self.disk_blocks) or settings.preemption == "swap"
        self.writes_back = settings.cpu_write == "back" and bool(self.cpu_blocks or self.disk_blocks)
        if settings.cpu_shared and self.offloads and settings.replicas > 1 and settings.mode == "serving":
            self.notes.append(Note("A shared tier is reached over each replica's PCIe link; no network is modelled."))
        self.routes_in_turn = settings.replicas == 1 or type(settings.router.prototype) is RoundRobin
        if not self.routes_in_turn and isinstance(settings.policy.prototype, OfflinePolicy):
            self.notes.append(
                Note(f"{settings.policy} cannot foresee {settings.router}, so it may even lose to LRU there.")
            )
        if self.cap():
            self.notes.append(
                Note("A trace has no attention scores, so token eviction drops the oldest blocks that it may.")
            )

    @property
    def timing(self) -> str:
        """Where the times come from."""
        settings = self.settings
        if settings.mode == "sequential":
            return "none"
        timing = self._timing.describe()
        if settings.step_ms is not None:
            timing = (
                f"a fixed step of {settings.step_ms:g} ms"
                + f"; copies: {self._timing.describe_copies()}" * self.offloads
            )
        disk = f"; the disk is an assumed {settings.disk_gb_per_s:g} GB/s and {settings.disk_latency_ms:g} ms"
        return timing + disk * bool(self.disk_blocks)

    def step_cost(self) -> StepCost:
        settings = self.settings
        if settings.step_ms is not None:
            return fixed_step(settings.step_ms / 1000)
        return self._timing.step_cost(settings.slot_mapping, settings.sampling_mask)

    def pcie_link(self, direction: str) -> Link:
        settings = self.settings
        return Link(*self._timing.swap_cost(direction, settings.swap_kernel, settings.kv_layout, settings.block_size))

    def disk_link(self) -> Link:
        return Link(self.settings.disk_latency_ms / 1000, self.block_bytes / (self.settings.disk_gb_per_s * 1e9))

    def race(self, from_disk: bool) -> LoadVersusRecompute:
        links = [self.pcie_link("in"), *[self.disk_link()] * from_disk]
        return LoadVersusRecompute(
            self.step_cost(), links, self.settings.block_size, self.settings.max_num_batched_tokens
        )

    def rules(self, cost: StepCost) -> SchedulerLimits:
        settings = self.settings
        return SchedulerLimits(
            settings.max_num_batched_tokens,
            settings.max_num_seqs,
            int(settings.watermark * (self.capacity_blocks + 1)),  # vLLM counts its placeholder block here
            settings.long_prefill_token_threshold,
            settings.reserve_full_isl,
            settings.preemption == "swap",
            self.cap(),
            cost if settings.recompute_if_sooner else None,
        )

    def cap(self) -> TokenCap | None:
        if (sizes := self.settings.token_eviction) is None:
            return None
        try:
            return TokenCap(self.settings.block_size, sizes.start, sizes.recent, sizes.max, sizes.kvcrush)
        except ValueError as error:
            raise InputError(f"--token-eviction {sizes}: {error}") from None

    def _set_aside_states(self) -> None:
        """Out of a capacity in bytes, and on top of one in blocks or tokens."""
        settings, share = self.settings, self.settings.state_fraction
        if settings.capacity is None or settings.capacity.unit == "bytes":
            self.capacity_blocks = max(int(self.capacity_blocks * (1 - share)), 1)
        kv_bytes, state_bytes = self.capacity_blocks * self.block_bytes, settings.model.state_bytes
        self.state_slots = int(kv_bytes * share / (1 - share)) // state_bytes
        self.capacity_bytes = kv_bytes + self.state_slots * state_bytes
        self.notes.append(
            Note(
                f"{settings.model} is a hybrid, so a hit ends at a stored state ({format_bytes(state_bytes)} each), by "
                f"Megatron-LM's rules. States get {share:.0%} of the capacity (--state-fraction); those of running "
                "requests are not counted."
            )
        )
        if self.state_slots == 0:
            self.notes.append(warning("a capacity has no room for one recurrent state, so nothing hits; raise it."))

    def _check_model(self) -> None:
        model = self.settings.model
        model.check_parallelism(self.settings.tp)
        if self.settings.kv_dtype == "fp8_ds_mla" and model.attention.kv_heads:
            raise InputError(f"--kv-dtype fp8_ds_mla is for models with latent attention, not {model}; use fp8")
        if model.sliding_layers:
            self.notes.append(
                Note(f"The sliding-window layers of {model} keep KV for every token, as in a uniform pool.")
            )

    def _spare_bytes(self, tp: int) -> int:
        return int(self.settings.gpu.memory_bytes * _USABLE_SHARE) * tp - self.settings.model.weight_bytes

    def _blocks_of(self, flag: str, capacity: Capacity | None, may_be_zero: bool = True) -> int:
        blocks = capacity.blocks(self.settings.block_size, self.block_bytes) if capacity else 0
        if capacity and blocks == 0 and (capacity.amount or not may_be_zero):
            block = f"{format_bytes(self.block_bytes)}, {self.settings.block_size} tokens"
            raise InputError(f"{flag} {capacity} is less than one block ({block}); give more")
        return blocks

    def _capacity_blocks(self) -> int:
        settings = self.settings
        spare_bytes = self._spare_bytes(settings.tp)
        gpus = f"{settings.tp} x {settings.gpu}"
        if settings.capacity is None:
            if spare_bytes < self.block_bytes:
                enough = next(2**power for power in range(99) if self._spare_bytes(2**power) >= self.block_bytes)
                raise InputError(
                    f"the weights of {settings.model} ({format_bytes(settings.model.weight_bytes)}) leave no KV memory "
                    f"on {gpus}; use --tp {enough} or more, a larger --gpu, or an explicit --capacity as a what-if"
                )
            return spare_bytes // self.block_bytes
        blocks = self._blocks_of("--capacity", settings.capacity, may_be_zero=False)
        if blocks * self.block_bytes > spare_bytes:
            spare = format_bytes(max(spare_bytes, 0))
            self.notes.append(Note(f"A capacity above the {spare} left beside the weights on {gpus} is a what-if."))
        return blocks
