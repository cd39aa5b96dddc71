"""The sentences around a table: what was read, what was simulated, and what a curve found."""

from collections.abc import Callable
from typing import Any, TypeAlias

from kvsim.config.settings import SETTINGS
from kvsim.deployment.tiers import TIERS
from kvsim_base.units import format_bytes, format_s

Document: TypeAlias = dict[str, Any]
"""What a command prints as JSON."""


def name_of(row: Document) -> str:
    """Names a row by its policy and its values of the other settings that vary."""
    return ", ".join(str(row[key]) if key == "policy" else f"{key} {row[key]}" for key in row if key in SETTINGS)


def trace_line(trace: Document) -> str:
    read_as = [trace["format"]]
    read_as += [f"{trace['block_size']} tokens an id"] if (trace["block_size"] or 0) > 1 else []
    read_as += [f"times in {trace['time_unit']}"] if trace["time_unit"] else []
    return (
        f"Trace: {trace['name']} ({', '.join(read_as)}): {trace['requests']:,} requests, "
        f"{trace['prompt_tokens']:,} prompt tokens, {format_s(trace['duration_s'])}"
    )


def reading_line(trace: Document) -> str:
    rows = "increments on the last turn" if trace["turns"] == "increments" else "whole prompts"
    return f"Rows are {rows}; answers {'recur' if trace['answers_recur'] else 'are not assumed to recur'}."


def conventions(document: Document) -> list[str]:
    """Lists what a reader must know to compare these figures with any others."""
    trace, config = document["trace"], document["config"]

    def said(name: str) -> str:
        values = config[name] if isinstance(config[name], list) else [config[name]]
        return " / ".join(
            f"{value:g}" if isinstance(value, float) else str("none" if value is None else value) for value in values
        )

    widened = {str(row["widened_block_size"]): None for row in document["results"] if "widened_block_size" in row}
    blocks = f"{said('block_size')}-token blocks" + (f" widened to {' / '.join(widened)}" if widened else "")
    lines = [
        trace_line(trace),
        f"Setup: {said('model')} on {replica_gpus(config)} x {said('gpu')}, {said('engine')} rules, "
        f"{said('mode')} mode, {blocks}, warm-up {said('warmup')}, speedup {said('speedup')}",
        *_tiers_and_fleet(config, said),
        *_derived_hints(document["results"]),
        "Hit rate: prompt tokens found at first admission; the ceiling is an unlimited cache's. " + reading_line(trace),
    ]
    if "sizing" in document:
        ceilings = {f"{row['ceiling_hit_rate']:.2%}": None for row in document["results"] if "error" not in row}
        lines.append(f"Curve: hit rate / share of prefill FLOPs saved. The ceiling is {' / '.join(ceilings)}.")
    if config["timing"] != "none":
        lines.append(f"Timing: {config['timing']}")
    return lines


def replica_gpus(config: Document) -> str:
    """Lists how many GPUs a replica has, at each of the degrees of parallelism that were run."""
    dps, tps = (config[name] if isinstance(config[name], list) else [config[name]] for name in ("dp", "tp"))
    return " / ".join(dict.fromkeys(str(dp * tp) for dp in dps for tp in tps))


def _derived_hints(rows: list[Document]) -> list[str]:
    policies: dict[str, dict[str, None]] = {}
    for row in rows:
        if row.get("derived_hints"):
            policies.setdefault(row["derived_hints"], {})[row["policy"]] = None
    named = "; ".join(f"{' / '.join(names)} with {hints}" for hints, names in policies.items())
    return [f"Not online, as their hints are derived from the trace's future: {named}"] if named else []


def _tiers_and_fleet(config: Document, said: Callable[[str], str]) -> list[str]:
    shared = {"True": "shared", "False": "for each replica"}.get(said("cpu_shared"), "shared or not")
    fleet = [f"{said('replicas')} replicas"] if config["replicas"] != 1 else []
    if config["dp"] != 1:
        fleet.append(f"{said('dp')} data-parallel ranks a replica at TP {said('tp')}, each with this capacity")
    parts = [", ".join([*fleet, f"{said('router')} router"])] if fleet else []
    if config["prefill_replicas"]:
        parts = _groups(config, said)
        shared = shared.replace("each replica", "each prefill replica")
    parts += [
        f"{title} tier {said(key)} {shared} ({said('cpu_policy')}, write-{said('cpu_write')})"
        for title, key in ((tier.title, f"{tier.name}_capacity") for tier in TIERS)
        if config[key]
    ]
    if config["prefetch_s"] is not None:
        parts.append(f"prefetch {said('prefetch_s')} s ahead")
    if config["sessions"]:
        pauses = "" if config["max_think_s"] is None else f", pausing at most {said('max_think_s')} s"
        parts.append(f"{said('sessions')} sessions in a closed loop{pauses}")
    if config["preemption"] != "recompute":
        parts.append(f"preemption by {said('preemption')}")
    return [f"With: {'; '.join(parts)}"] if parts else []


def _groups(config: Document, said: Callable[[str], str]) -> list[str]:
    tp, dp = (said(name if config[f"prefill_{name}"] is None else f"prefill_{name}") for name in ("tp", "dp"))
    prefill, decode = (
        f"TP {degree}" + ("" if ranks == "1" else f" and DP {ranks}")
        for degree, ranks in ((tp, dp), (said("tp"), said("dp")))
    )
    local = (
        [f"under {said('local_prefill_tokens')} uncached tokens stay local"] if config["local_prefill_tokens"] else []
    )
    return [
        f"{said('prefill_replicas')} prefill replicas at {prefill}, {said('router')} router",
        f"{said('replicas')} decode replicas at {decode}, {said('decode_router')} router",
        *local,
    ]


def failure_lines(document: Document) -> list[str]:
    """Says why rows have no figures. Rows that share a reason share a line."""
    names: dict[str, list[str]] = {}
    for row in document["results"]:
        if "error" in row:
            names.setdefault(row["error"], []).append(name_of(row))
    return [f"No result for {first_and_rest(rows)}: {reason}" for reason, rows in names.items()]


def first_and_rest(names: list[str]) -> str:
    """Shortens a list, as in "lru and 2 more"."""
    return f"{names[0]} and {len(names) - 1} more" if len(names) > 1 else names[0]


def sizing_lines(document: Document) -> list[str]:
    lines = []
    for row in document.get("sizing", []):
        verdict = "falls short at any capacity"
        if row["capacity_bytes"]:
            verdict = f"needs {format_bytes(row['capacity_bytes'])} ({row['capacity_blocks']:,} blocks)"
        lines.append(f"For {100 * document['target']:g}% of the ceiling, {name_of(row)} {verdict}.")
    return lines
