"""The figures of one simulation. docs/metrics.md has the formula of each."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from kvsim.deployment.replay_input import ReplayInput
from kvsim.simulation.scenario import Scenario
from kvsim.simulation.simulate import Outcome, ceiling_tokens
from kvsim_base.notes import Level, Note, warning
from kvsim_traces.trace import NS_PER_S, Column

Metrics: TypeAlias = dict[str, Any]
NS_PER_MS = 1e6


@dataclass(eq=False)
class Result:
    """One row of a comparison. A policy that failed leaves an `error` among the metrics, and no outcome."""

    scenario: Scenario
    metrics: Metrics
    outcome: Outcome | None = None
    notes: list[Note] = field(default_factory=list)

    @property
    def requests(self) -> dict[str, Column]:
        return self.outcome.requests if self.outcome else {}


def identity(scenario: Scenario) -> Metrics:
    return {
        "policy": scenario.settings.policy.label,
        "capacity_blocks": scenario.capacity_blocks,
        "capacity_bytes": scenario.capacity_bytes,
    }


def failure(scenario: Scenario, message: str) -> Result:
    return Result(scenario, identity(scenario) | {"error": message}, notes=[Note(message, Level.ERROR)])


def first_counted(requests: int, warmup: float) -> int:
    return min(int(requests * warmup + 1e-9), requests - 1)


def measure(workload: ReplayInput, scenario: Scenario, outcome: Outcome) -> Result:
    settings, trace = scenario.settings, workload.trace
    counted = slice(first_counted(len(trace), settings.warmup), None)
    requests = {name: column[counted] for name, column in outcome.requests.items()}
    prompts, hits = trace.prompt_tokens[counted], requests["hit_tokens"]
    prompt_tokens = int(prompts.sum())
    metrics = identity(scenario) | {
        "requests": len(prompts),
        "unservable": int(requests["unservable"].sum()),
        "prompt_tokens": prompt_tokens,
        "hit_tokens": int(hits.sum()),
        "hit_rate": int(hits.sum()) / max(prompt_tokens, 1),
        "ceiling_hit_rate": int(ceiling_tokens(workload, scenario)[counted].sum()) / max(prompt_tokens, 1),
        "flops_saved": settings.model.total_flops(hits),
        "flops_total": settings.model.total_flops(prompts),
    }
    metrics |= outcome.totals | ({"state_slots": scenario.state_slots} if scenario.state_slots else {})
    if settings.token_eviction:
        metrics["hit_tokens_lost"] = int((requests["uncapped_hit_tokens"] - hits).sum())
    if scenario.offloads:
        metrics |= _tier_metrics(requests, scenario)
    if settings.replicas > 1:
        metrics |= _fleet_metrics(requests["replica"], prompts - hits, settings.replicas)
    notes = []
    if metrics["unservable"]:
        notes.append(
            warning(
                "unservable requests, too long ever to fit the pool, count as misses and have no latency; "
                "raise --capacity to serve them."
            )
        )
    if settings.mode == "serving":
        metrics |= _serving_metrics(requests, trace.output_tokens[counted])
        metrics["mean_blocks"] = float(outcome.timeline["used_blocks"].mean())
        metrics["mean_running"] = float(outcome.timeline["running"].mean())
        advice = _overload(outcome.requests, settings.speedup)
        metrics["overloaded"] = bool(advice)
        notes += advice
    return Result(scenario, metrics, outcome, notes)


def _tier_metrics(requests: dict[str, Column], scenario: Scenario) -> Metrics:
    below = {name: int(requests[name].sum()) for name in ("cpu_hit_tokens", "disk_hit_tokens")}
    metrics: Metrics = {"gpu_hit_tokens": int(requests["hit_tokens"].sum()) - sum(below.values()), **below}
    if scenario.settings.mode == "serving":
        metrics["swaps"] = int(requests["swaps"].sum())
        metrics["cpu_break_even_tokens"] = scenario.race(from_disk=False).break_even_tokens()
        if scenario.disk_blocks:
            metrics["disk_break_even_tokens"] = scenario.race(from_disk=True).break_even_tokens()
    return metrics


def _fleet_metrics(replica: Column, computed_tokens: Column, replicas: int) -> Metrics:
    tokens = np.bincount(replica, computed_tokens, replicas).astype(np.int64)
    return {
        "replica_requests": np.bincount(replica, minlength=replicas).tolist(),
        "replica_prefill_tokens": tokens.tolist(),
        "replica_imbalance": int(tokens.max()) * replicas / max(int(tokens.sum()), 1),
    }


def _serving_metrics(requests: dict[str, Column], output_tokens: Column) -> Metrics:
    served = requests["unservable"] == 0
    arrival, admit, first, finish = (
        requests[f"{name}_ns"][served] for name in ("arrival", "admit", "first_token", "finish")
    )
    tokens = np.maximum(output_tokens[served], 1)
    span_s = int(finish.max() - arrival.min()) / NS_PER_S if served.any() else None
    return {
        **{name: int(requests[name].sum()) for name in ("preemptions", "resumed_hit_tokens", "recomputed_tokens")},
        **_spread_ms("ttft", first - arrival),
        **_spread_ms("queue", admit - arrival),
        **_spread_ms("tpot", (finish - first)[tokens > 1] / (tokens[tokens > 1] - 1)),
        "requests_per_s": span_s and len(tokens) / span_s,
        "output_tokens_per_s": span_s and int(tokens.sum()) / span_s,
    }


def _spread_ms(name: str, times_ns: Any) -> Metrics:
    keys = f"{name}_mean_ms", f"{name}_p50_ms", f"{name}_p99_ms"
    if not len(times_ns):
        return dict.fromkeys(keys)
    values_ns = times_ns.mean(), *np.percentile(times_ns, [50, 99])
    return {key: float(value) / NS_PER_MS for key, value in zip(keys, values_ns, strict=True)}


def _overload(requests: dict[str, Column], speedup: float) -> list[Note]:
    """Advice if the queue grows without bound: waits rise through the trace, and a backlog outlasts it."""
    served = requests["unservable"] == 0
    order = np.argsort(requests["arrival_ns"][served], kind="stable")  # a closed loop may reorder them
    arrival, admit = requests["arrival_ns"][served][order], requests["admit_ns"][served][order]
    if len(arrival) < 20 or arrival.max() == arrival.min():
        return []
    waits = [part.mean() for part in np.array_split(admit - arrival, 3)]
    span_ns, needed_ns = arrival.max() - arrival.min(), admit.max() - arrival.min()
    if not (waits[0] < waits[1] < waits[2] and needed_ns > 1.05 * span_ns):
        return []
    return [
        warning(
            "the replica is overloaded. Its queue grows without bound, so latencies measure the length of the "
            f"trace. Lower --speedup to about {0.8 * speedup * span_ns / needed_ns:.1g}, or raise --replicas or --tp."
        )
    ]
