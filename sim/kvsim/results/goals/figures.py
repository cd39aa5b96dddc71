"""The keys of a result that a target or a limit can name, and which way each is better."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from kvsim.deployment.tiers import TIERS
from kvsim_base.errors import InputError, unknown
from kvsim_base.units import format_ms, format_s

TIME = re.compile(r"(ttft|queue|tpot|e2e)_(?:mean|p(100|[1-9]\d?(?:\.\d{1,3})?))_ms")
"""A time that each request has, and a percentile of it or its mean."""
_TIMES = "ttft", "tpot", "queue", "decode_queue", "transfer"
_LINKS = [link for tier in TIERS for link in tier.link_names]
_TIER_FIGURES = [*(f"{tier.name}_hit_tokens" for tier in TIERS), *(f"{link}_bytes" for link in _LINKS)]
_MORE_IS_BETTER = [
    *("hit_rate", "ceiling_hit_rate", "hit_tokens", "flops_saved", "resumed_hit_tokens", "prefetched_tokens"),
    *("requests_per_s", "output_tokens_per_s", "goodput_requests_per_s", "slo_attainment", "sessions_per_hour"),
    *("requests", "prompt_tokens", "flops_total", "sessions_finished", "state_slots", "gpu_hit_tokens"),
    *("prefill_hit_rate", "decode_hit_rate", "prefill_requests", "decode_requests", "local_prefills"),
    *(f"{tier.name}_hit_tokens" for tier in TIERS),
]
_LESS_IS_BETTER = [
    *(f"{time}_{of}_ms" for time in _TIMES for of in ("mean", "p50", "p99")),
    *("session_mean_s", "session_p50_s", "session_p99_s"),
    *("unservable", "preemptions", "swaps", "recomputed_tokens", "hit_tokens_lost", "evicted_blocks"),
    *("steps", "peak_blocks", "peak_running", "mean_blocks", "mean_running", "replica_imbalance"),
    *("capacity_blocks", "capacity_bytes", "prefill_capacity_bytes", "gpus", "cost_per_hour"),
    *("sent_bytes", "network_link_use"),
    *(f"{link}_{figure}" for link in _LINKS for figure in ("bytes", "link_use")),
    *(f"{tier.name}_break_even_tokens" for tier in TIERS),
]
METRICS = _LESS_IS_BETTER + _MORE_IS_BETTER


def metric_name(given: str) -> str:
    """Checks a name. Besides those listed, any percentile of a request's time is one, as in e2e_p95_ms."""
    name = given.strip().lower().replace("-", "_")
    if name not in METRICS and not TIME.fullmatch(name):
        guess = str(unknown("metric", given.strip(), METRICS)).partition(" Choose")[0]
        raise InputError(f"{guess} Common ones are ttft_p99_ms, tpot_mean_ms and hit_rate; see `kvsim list metrics`")
    return name


def implied_figures(row: Mapping[str, Any], wanted: Collection[str]) -> dict[str, float]:
    """Gives wanted figures that a row lacks only because it has one replica, or no lower tier."""
    of_tiers = {"gpu_hit_tokens": row["hit_tokens"]} | dict.fromkeys(_TIER_FIGURES, 0)
    implied: dict[str, float] = {}
    if "gpu_hit_tokens" not in row and not of_tiers.keys().isdisjoint(wanted):
        implied |= of_tiers
    if "replica_imbalance" not in row and "replica_imbalance" in wanted:
        implied["replica_imbalance"] = 1.0
    return implied


def more_is_better(metric: str) -> bool:
    return metric in _MORE_IS_BETTER


def is_time(metric: str) -> bool:
    return metric.endswith("_ms") or _is_in_seconds(metric)


def is_throughput(metric: str) -> bool:
    return metric.endswith(("_per_s", "_per_hour")) and more_is_better(metric)


def is_share(metric: str) -> bool:
    """Tells whether it lies between 0 and 1."""
    return metric.endswith(("_rate", "_use", "_attainment"))


def metric_title(metric: str) -> str:
    """Names a figure as tables do, as in "TTFT p99"."""
    words = metric.removesuffix("_s" if _is_in_seconds(metric) else "_ms").split("_")
    return " ".join(word.upper() if word in ("ttft", "tpot", "slo") else word for word in words)


def format_metric(metric: str, value: float) -> str:
    if is_share(metric):
        return f"{value:.2%}"
    if metric.endswith("_ms"):
        return format_ms(value)
    if _is_in_seconds(metric):
        return format_s(value)
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def _is_in_seconds(metric: str) -> bool:
    return metric.endswith("_s") and not metric.endswith("_per_s")
