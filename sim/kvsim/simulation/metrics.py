"""Computes the figures of one simulation from its outcome. docs/reference/metrics.md has the formula of each."""

from typing import Any

import numpy as np

from kvsim.cache.records import NEVER
from kvsim.deployment.replay_input import ReplayInput
from kvsim.deployment.tiers import TIERS
from kvsim.simulation.advice import bottleneck_note, front_end_notes, trace_notes
from kvsim.simulation.overload import overload_notes
from kvsim.simulation.result import Fleet, Handoffs, Hits, Latency, Metrics, Result, Serving, Spread, TierHits
from kvsim.simulation.scenario import Scenario
from kvsim.simulation.sessions import at_steady_rates, measured_part, session_figures, session_notes
from kvsim.simulation.simulate import Outcome, ceiling_tokens
from kvsim.simulation.times import NS_PER_MS, durations
from kvsim_base.notes import Note, warning
from kvsim_traces.trace import NS_PER_S, Column

_UNSERVABLE = warning(
    "unservable requests, too long ever to fit the pool, count as misses and have no latency; "
    "raise --capacity to serve them."
)


def first_counted(requests: int, warmup: float) -> int:
    return min(int(requests * warmup + 1e-9), requests - 1)


def measure(replay: ReplayInput, scenario: Scenario, outcome: Outcome) -> Result:
    settings, trace = scenario.settings, replay.measured_trace
    of_sessions, outcome = session_notes(replay, outcome), measured_part(replay, outcome)
    counted = slice(first_counted(len(trace), settings.warmup), None)
    requests = {name: column[counted] for name, column in outcome.requests.items()}
    prompts, found = trace.prompt_tokens[counted], requests["hit_tokens"]
    hits = Hits(
        requests=len(prompts),
        unservable=int(requests["unservable"].sum()),
        prompt_tokens=int(prompts.sum()),
        hit_tokens=int(found.sum()),
        ceiling_tokens=int(ceiling_tokens(replay, scenario)[counted].sum()),
        flops_saved=settings.model.total_flops(found),
        flops_total=settings.model.total_flops(prompts),
    )
    notes = of_sessions + trace_notes(replay, scenario) + ([_UNSERVABLE] if hits.unservable else [])
    notes += _too_long(prompts, settings.max_model_len or settings.model.max_model_len)
    tiers, serving, sessions = _tiers(requests), None, None
    if settings.mode == "serving":
        advice = [] if replay.load else _overload_advice(outcome.requests, scenario)
        serving = _serving(requests, trace.output_tokens[counted], outcome.timeline, overloaded=bool(advice))
        serving = at_steady_rates(serving, replay, outcome.requests)
        sessions = session_figures(replay, outcome.requests, counted.start)
        notes += advice + front_end_notes(scenario, serving)
    metrics = Metrics(
        hits=hits,
        totals=dict(outcome.totals),
        widened_block_size=None if scenario.memory.block_size == settings.block_size else scenario.memory.block_size,
        state_slots=scenario.memory.state_slots or None,
        hit_tokens_lost=int((requests["uncapped_hit_tokens"] - found).sum()) if settings.token_eviction else None,
        tiers=tiers,
        swaps=int(requests["swaps"].sum()) if tiers and serving else None,
        break_even_tokens=_break_even_tokens(scenario) if tiers and serving else {},
        fleet=_fleet(requests, prompts - found, settings.prefill_size or settings.fleet_size),
        serving=serving,
        sessions=sessions,
        handoffs=_handoffs(requests, prompts, scenario.groups.prefill) if scenario.groups else None,
    )
    return Result(scenario, metrics, outcome, notes)


def _overload_advice(requests: dict[str, Column], scenario: Scenario) -> list[Note]:
    """In a disaggregated fleet a request also waits between the groups, and that counts as time in the queue."""
    if not scenario.groups:
        return overload_notes(requests)
    between_ns = np.where(requests["landed_ns"] == NEVER, 0, requests["landed_ns"] - requests["prefilled_ns"])
    notes = overload_notes(requests | {"admit_ns": requests["admit_ns"] + between_ns})
    return [*notes, bottleneck_note(requests)] if notes else []


def _too_long(prompts: Column, max_model_len: int | None) -> list[Note]:
    if max_model_len is None or not (count := int((prompts > max_model_len).sum())):
        return []
    return [
        warning(
            f"prompts longer than the model's {max_model_len:,} tokens (--max-model-len): {count:,} of "
            f"{len(prompts):,}. A server would refuse them; here they are simulated."
        )
    ]


def _tiers(requests: dict[str, Column]) -> list[TierHits]:
    """Splits the hits by the tier that held them. The list is empty if nothing lies below the GPU."""
    columns = {kind.name: requests.get(f"{kind.name}_hit_tokens") for kind in TIERS}
    below = [TierHits(name, int(column.sum())) for name, column in columns.items() if column is not None]
    gpu = TierHits("gpu", int(requests["hit_tokens"].sum()) - sum(tier.hit_tokens for tier in below))
    return [gpu, *below] if below else []


def _break_even_tokens(scenario: Scenario) -> dict[str, int | None]:
    return {tier.name: scenario.load_versus_recompute(tier.name).break_even_tokens() for tier in scenario.tiers}


def _fleet(requests: dict[str, Column], computed_tokens: Column, replicas: int) -> Fleet | None:
    """Of the first replicas, which in a disaggregated fleet are the prefill group."""
    if replicas == 1:
        return None
    prefill_tokens = np.bincount(requests["replica"], computed_tokens, replicas)[:replicas].astype(np.int64)
    return Fleet(np.bincount(requests["replica"], minlength=replicas)[:replicas].tolist(), prefill_tokens.tolist())


def _handoffs(requests: dict[str, Column], prompts: Column, prefill: Scenario) -> Handoffs:
    at_prefill, at_decode = requests["replica"] < prefill.settings.fleet_size, requests["decode_replica"] >= 0
    is_sent = requests["landed_ns"] != NEVER

    def hit_rate(column: str, group: Any) -> float | None:
        return int(requests[column][group].sum()) / int(prompts[group].sum()) if group.any() else None

    return Handoffs(
        prefill_capacity_bytes=prefill.capacity_bytes,
        prefill_requests=int(at_prefill.sum()),
        prefill_hit_rate=hit_rate("hit_tokens", at_prefill),
        decode_requests=int(at_decode.sum()),
        decode_hit_rate=hit_rate("decode_hit_tokens", at_decode),
        local_prefills=int((~at_prefill & (requests["admit_ns"] != NEVER)).sum()),
        sent_bytes=int(requests["sent_bytes"].sum()),
        decode_queue=_spread((requests["reserved_ns"] - requests["prefilled_ns"])[is_sent]),
        transfer=_spread((requests["landed_ns"] - requests["reserved_ns"])[is_sent]),
    )


def _serving(requests: dict[str, Column], output_tokens: Column, timeline: dict[str, Any], overloaded: bool) -> Serving:
    served = requests["unservable"] == 0
    arrival_ns, finish_ns = requests["arrival_ns"][served], requests["finish_ns"][served]
    tokens = np.maximum(output_tokens[served], 1)
    span_s = int(finish_ns.max() - arrival_ns.min()) / NS_PER_S if served.any() else None
    times = durations(requests, output_tokens)
    ttft, queue, tpot = (_spread(times[name].ns[times[name].is_timed]) for name in ("ttft", "queue", "tpot"))
    return Serving(
        preemptions=int(requests["preemptions"].sum()),
        resumed_hit_tokens=int(requests["resumed_hit_tokens"].sum()),
        recomputed_tokens=int(requests["recomputed_tokens"].sum()),
        latency=Latency(ttft, queue, tpot),
        requests_per_s=span_s and len(tokens) / span_s,
        output_tokens_per_s=span_s and int(tokens.sum()) / span_s,
        mean_blocks=float(timeline["used_blocks"].mean()),
        mean_running=float(timeline["running"].mean()),
        overloaded=overloaded,
    )


def _spread(times_ns: Any) -> Spread:
    if not len(times_ns):
        return Spread()
    return Spread(*(float(ns) / NS_PER_MS for ns in (times_ns.mean(), *np.percentile(times_ns, [50, 99]))))
