"""What one simulation found, as typed figures and as the flat keys that users read. See docs/reference/metrics.md."""

from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import asdict

from kvsim.config.settings import Settings
from kvsim.simulation.scenario import Scenario
from kvsim.simulation.simulate import Outcome
from kvsim_base.notes import Level, Note
from kvsim_traces.trace import Column


class Hits(msgspec.Struct, frozen=True):
    """What the cache saved on the requests after the warm-up."""

    requests: int
    unservable: int
    prompt_tokens: int
    hit_tokens: int
    ceiling_tokens: int
    flops_saved: int
    flops_total: int

    @property
    def hit_rate(self) -> float:
        return self.share(self.hit_tokens)

    @property
    def ceiling_hit_rate(self) -> float:
        return self.share(self.ceiling_tokens)

    @property
    def flops_saved_rate(self) -> float:
        return self.flops_saved / max(self.flops_total, 1)

    def share(self, tokens: int) -> float:
        """Returns these tokens as a fraction of all prompt tokens."""
        return tokens / max(self.prompt_tokens, 1)


class Spread(msgspec.Struct, frozen=True):
    """A time over many requests. Its figures are None if no request has that time."""

    mean_ms: float | None = None
    p50_ms: float | None = None
    p99_ms: float | None = None


class Latency(msgspec.Struct, frozen=True):
    """The time to first token, the time in the queue and the time per output token."""

    ttft: Spread
    queue: Spread
    tpot: Spread


class Serving(msgspec.Struct, frozen=True):
    """The figures that need a clock and a scheduler."""

    preemptions: int
    resumed_hit_tokens: int
    recomputed_tokens: int
    latency: Latency
    requests_per_s: float | None
    output_tokens_per_s: float | None
    mean_blocks: float
    mean_running: float
    overloaded: bool


class Sessions(msgspec.Struct, frozen=True):
    """How long a closed loop's conversations take from first request to last answer, and how many end."""

    sessions_finished: int
    session_mean_s: float | None = None
    session_p50_s: float | None = None
    session_p99_s: float | None = None
    sessions_per_hour: float | None = None


class TierHits(msgspec.Struct, frozen=True):
    """The prompt tokens that one tier served."""

    name: str
    hit_tokens: int


class Fleet(msgspec.Struct, frozen=True):
    """The work of each replica."""

    requests: list[int]
    prefill_tokens: list[int]

    @property
    def imbalance(self) -> float:
        return max(self.prefill_tokens) * len(self.prefill_tokens) / max(sum(self.prefill_tokens), 1)


class Handoffs(msgspec.Struct, frozen=True):
    """What each group of a disaggregated fleet found in its caches, and what went from one to the other."""

    prefill_capacity_bytes: int
    prefill_requests: int
    prefill_hit_rate: float | None
    decode_requests: int
    decode_hit_rate: float | None
    local_prefills: int
    sent_bytes: int
    decode_queue: Spread
    transfer: Spread


class Metrics(msgspec.Struct, frozen=True):
    """All figures of one simulation. A part that the setup lacks is None or empty."""

    hits: Hits
    totals: dict[str, Any]
    """The counts that the simulation kept from start to end, under their released keys."""
    widened_block_size: int | None
    state_slots: int | None
    hit_tokens_lost: int | None
    tiers: list[TierHits]
    """From the GPU downwards."""
    swaps: int | None
    break_even_tokens: dict[str, int | None]
    """By lower tier, the shortest prefix that is sooner loaded than computed; None if there is none."""
    fleet: Fleet | None
    serving: Serving | None
    sessions: Sessions | None = None
    handoffs: Handoffs | None = None

    def flat(self) -> dict[str, Any]:
        """Returns the figures under the released keys, in the released order."""
        hits = self.hits
        names = "requests unservable prompt_tokens hit_tokens hit_rate ceiling_hit_rate flops_saved flops_total"
        row = {name: getattr(hits, name) for name in names.split()} | self.totals
        row |= _present(widened_block_size=self.widened_block_size)
        row |= _present(state_slots=self.state_slots, hit_tokens_lost=self.hit_tokens_lost)
        row |= {f"{tier.name}_hit_tokens": tier.hit_tokens for tier in self.tiers} | _present(swaps=self.swaps)
        row |= {f"{tier}_break_even_tokens": tokens for tier, tokens in self.break_even_tokens.items()}
        if self.fleet:
            row["replica_requests"] = list(self.fleet.requests)
            row["replica_prefill_tokens"] = list(self.fleet.prefill_tokens)
            row["replica_imbalance"] = self.fleet.imbalance
        for part in filter(None, (self.serving, self.sessions, self.handoffs)):
            row |= _flattened(part)
        return row


class Failure(msgspec.Struct, frozen=True):
    """Why a simulation has no figures."""

    message: str
    refused: bool = False
    """True if the setup does not suit the trace, and false if code failed."""


@dataclass(eq=False)
class Result:
    """One simulation. If it failed, its metrics are a `Failure` and it has no outcome."""

    scenario: Scenario
    metrics: Metrics | Failure
    outcome: Outcome | None = None
    notes: list[Note] = field(default_factory=list)

    @property
    def settings(self) -> Settings:
        return self.scenario.settings

    @property
    def error(self) -> str | None:
        return self.metrics.message if isinstance(self.metrics, Failure) else None

    @property
    def measured(self) -> Metrics:
        """The metrics of a result that is known to have succeeded."""
        assert isinstance(self.metrics, Metrics), self.error
        return self.metrics

    @property
    def hits(self) -> Hits:
        return self.measured.hits

    @property
    def is_overloaded(self) -> bool:
        return self.measured.serving is not None and self.measured.serving.overloaded

    @property
    def requests(self) -> dict[str, Column]:
        return self.outcome.requests if self.outcome else {}

    def flat(self) -> dict[str, Any]:
        size = {"capacity_blocks": self.scenario.capacity_blocks, "capacity_bytes": self.scenario.capacity_bytes}
        return size | (self.measured.flat() if self.error is None else {"error": self.error})


@dataclass(eq=False)
class Impossible:
    """A point of a grid whose settings contradict each other, so that there is nothing to simulate."""

    settings: Settings
    error: str

    def flat(self) -> dict[str, Any]:
        return {"capacity_blocks": None, "capacity_bytes": None, "error": self.error}


def failure(scenario: Scenario, message: str, refused: bool = False) -> Result:
    return Result(scenario, Failure(message, refused), notes=[Note(message, Level.ERROR)])


def _flattened(figures: msgspec.Struct) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for name, value in asdict(figures).items():
        if isinstance(value, Spread):
            row |= {f"{name}_{key}": ms for key, ms in asdict(value).items()}
        else:
            row |= _flattened(value) if isinstance(value, Latency) else {name: value}
    return row


def _present(**figures: int | None) -> dict[str, int]:
    return {name: value for name, value in figures.items() if value is not None}
