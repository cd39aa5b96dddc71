"""A plan's JSON document in sentences."""

from kvsim.results.goals.figures import format_metric, metric_title
from kvsim.results.goals.goals import format_cost
from kvsim.results.goals.slo import read_slo
from kvsim.results.text.captions import Document

_NOTICEABLE = 0.03  # of the traffic: the highest load is found to 2%
ALWAYS_NAMED = "policy", "replicas", "prefill_replicas", "gpu", "tp", "dp", "router", "cpu_capacity"
"""The settings that each row of a plan has, whether or not they were searched."""


def plan_lines(document: Document) -> list[str]:
    """Returns the answer, whose first sentence is the headline. It is empty for a document that is no plan."""
    if "front" not in document:
        return []
    best, nearest = document["best"], document["nearest_miss"]
    if best is None:
        headline = "No deployment that was tried meets the targets."
        near = f"The nearest is {_deployment(nearest, document)}. There {nearest['cause']}."
        return [headline, near, *_savings(document), *_untried(document)]
    metrics = dict.fromkeys(target.metric for target in read_slo(document["slo"]).targets)
    figures = ", ".join(f"{metric_title(metric)} {format_metric(metric, best[metric])}" for metric in metrics)
    return [
        f"The cheapest fleet that meets the targets is {_deployment(best, document)}.",
        *_overload(best),
        f"It reaches {figures}.{_load(document['max_load'])}",
        *_margin(document),
        *_savings(document),
        *_untried(document),
        f"To replay it: `{document['command']}`".replace("\n", " && "),
    ]


def _deployment(row: Document, document: Document) -> str:
    """Words a row's cost and hardware, and its value of each other setting that was searched."""
    searched, prefills, ranks = document["searched"], row["prefill_replicas"], row["tp"] * row["dp"]
    groups = [_group(row["replicas"], "decode " if prefills else "", ranks, row["gpu"])]
    if prefills:
        prefill_ranks = (row["gpus"] - ranks * row["replicas"]) // prefills
        groups.insert(0, _group(prefills, "prefill ", prefill_ranks, row["gpu"]))
    parts = [" and ".join(groups), f"policy {row['policy']}"]
    parts += [f"router {row['router']}"] if (prefills or row["replicas"]) * row["dp"] > 1 else []
    if row["cpu_capacity"]:
        is_shared = row.get("cpu_shared") if "cpu_shared" in row else "cpu_shared" in searched
        whose = "shared by all" if is_shared else f"for each {'prefill ' if prefills else ''}replica"
        parts.append(f"{row['cpu_capacity']} of host memory {whose}")
    others = [name for name, values in searched.items() if len(values) > 1 and name not in ALWAYS_NAMED]
    parts += [f"{name.replace('_', ' ')} {'none' if row[name] is None else row[name]}" for name in others]
    return f"{_cost(row)}: {', '.join(parts)}"


def _group(replicas: int, kind: str, gpus_each: int, gpu: str) -> str:
    return f"{replicas:,} {kind}replica{'' if replicas == 1 else 's'} of {gpus_each} x {gpu}"


def _cost(row: Document) -> str:
    gpus = format_cost(row["gpus"], is_money=False)
    return f"{gpus} at {format_cost(row['cost_per_hour'], is_money=True)}" if "cost_per_hour" in row else gpus


def _overload(best: Document) -> list[str]:
    """Targets can be met while the queue grows, as one on the time per token alone is."""
    if not best.get("overloaded"):
        return []
    ttft = format_metric("ttft_p99_ms", best["ttft_p99_ms"])
    return [f"But it is overloaded, with a TTFT p99 of {ttft}. For a fleet that keeps up, set a lower ttft_p99_ms."]


def _load(load: Document | None) -> str:
    if load is None:
        return ""
    times, rate = load["times_the_traffic"], load["requests_per_s"]
    return f" The targets hold up to {times:,.2f} times this traffic, {rate:,.2f} requests a second."


def _margin(document: Document) -> list[str]:
    if (margin := document["margin"]) is None:
        return []
    errors = f"{margin['ttft_error']:.0%} in TTFT and {margin['tpot_error']:.0%} in TPOT"
    source = "kvsim's measured error" if margin["is_measured"] else "the largest error measured on other setups"
    verdict = "no fleet of this setup that was tried meets the targets"
    if margin["replicas"] == document["best"]["replicas"]:
        verdict = "this fleet still meets the targets"
    elif margin["replicas"]:
        verdict = f"it takes {margin['replicas']:,} replicas, {_cost(margin)}"
    return [f"Margin: if your servers are slower by {source} ({errors}), {verdict}."]


def _savings(document: Document) -> list[str]:
    (lru,) = (one for one in document["savings"] if one["is_lru"])
    return [_saving(one, lru) for one in document["savings"] if one is not lru]


def _saving(one: Document, lru: Document) -> str:
    name = one["policy"] if one["is_online"] else f"{one['policy']}, which knows the future,"
    if one["best"] is None:
        return f"{name} meets the targets on no deployment that was tried."
    if lru["best"] is None:
        return f"{name} meets the targets with {_cost(one['best'])}, and LRU on no deployment that was tried."
    is_money = "saved_cost_per_hour" in one
    saved = one["saved_cost_per_hour" if is_money else "saved_gpus"]
    if saved:
        amount = format_cost(abs(saved), is_money)
        change = f"saves {amount}" if saved > 0 else f"costs {amount} more"
        return f"Against LRU, {name} {change}: it needs {_cost(one['best'])}, and LRU {_cost(lru['best'])}."
    gain = one["max_load"]["speedup"] / lru["max_load"]["speedup"] - 1 if one["max_load"] and lru["max_load"] else 0
    room = f", and takes {abs(gain):.0%} {'more' if gain > 0 else 'less'} traffic" if abs(gain) >= _NOTICEABLE else ""
    return f"Against LRU, {name} saves nothing: it needs {_cost(one['best'])} too{room}."


def _untried(document: Document) -> list[str]:
    if not (untried := document["untried"]):
        return []
    return [
        f"Of {document['deployments']:,} deployments, {untried:,} were ruled out only because a larger fleet of the "
        "same setup misses. --exhaustive tries them too."
    ]
