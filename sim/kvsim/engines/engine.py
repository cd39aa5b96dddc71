"""What an engine provides."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from kvsim.cache.interface import PrefixCache
from kvsim.config.conditions import COPIES
from kvsim.config.settings import Settings
from kvsim.costs.gpu import Gpu
from kvsim.deployment.assembly import Assembly
from kvsim.deployment.memory import MemoryPlan
from kvsim.scheduling.interface import Scheduler
from kvsim_policies.marconi import Marconi


class Engine:
    """One server's rules. The first line of a subclass's docstring is shown by `kvsim list engines`."""

    defaults: ClassVar[Mapping[str, object]] = {}
    """The settings whose defaults differ under this engine."""

    runs_belady = False

    splits_limits = False
    """True if the data-parallel ranks of a replica divide its `batch_limits` among them."""

    def batch_limits(self, gpu: Gpu) -> dict[str, int]:
        """The defaults of `max_num_seqs` and `max_num_batched_tokens` on a GPU."""
        return {"max_num_seqs": 256, "max_num_batched_tokens": 8192}

    def objections(self, settings: Settings) -> Iterator[str]:
        """Why these settings cannot run under this engine, each with its mend."""
        if isinstance(settings.policy.prototype, Marconi):
            yield f"{settings.policy} scores nodes of Marconi's own tree; add --engine marconi, or use flop-efficiency"

    def memory(self, settings: Settings) -> MemoryPlan:
        return MemoryPlan(settings)

    def cache(self, assembly: Assembly, replica: int) -> PrefixCache:
        """A replica's cache, for the sequential mode."""
        raise NotImplementedError

    def scheduler(self, assembly: Assembly, replica: int) -> Scheduler:
        """A replica's scheduler with its cache, for the serving mode."""
        raise NotImplementedError

    def decode_scheduler(self, assembly: Assembly, replica: int) -> Scheduler:
        """The same for a replica that takes over requests from prefill replicas."""
        raise NotImplementedError


def wants_lower_tiers(settings: Settings) -> bool:
    return bool(COPIES.holds(settings))


def one_sequential_cache(settings: Settings) -> Iterator[str]:
    """The objections of an engine of which only one GPU's cache is modelled."""
    engine = f"--engine {settings.engine}"
    if settings.mode == "serving":
        yield f"{engine} models a cache and no scheduler, so it has no serving mode; use --mode sequential"
    if wants_lower_tiers(settings) or settings.fleet_size > 1:
        yield f"{engine} models one GPU cache alone; use --engine vllm for lower tiers and fleets"
    if settings.token_eviction:
        yield f"{engine} keeps every token of a sequence; use --engine vllm for --token-eviction"
