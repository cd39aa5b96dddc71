"""Splits the figures of a simulation by the attributes of its requests, such as their tenant."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kvsim.costs.model import Model
from kvsim.simulation.metrics import first_counted
from kvsim.simulation.result import Result
from kvsim.simulation.times import NS_PER_MS, durations
from kvsim_base.errors import InputError, brief
from kvsim_base.keys import squash
from kvsim_traces.attributes import ABSENT, ATTRIBUTES, CONVERSATION_NAME, Attribute
from kvsim_traces.trace import Column, Trace

Figures = dict[str, list[Any]]
"""By key of the results, a value for each part."""


def shown_attributes(trace: Trace) -> dict[str, Attribute]:
    """Returns the attributes as results show them. A conversation goes by its name, or else by its number."""
    found = dict(trace.attributes)
    if (trace.conversation >= 0).any():
        found.setdefault(CONVERSATION_NAME, Attribute(np.where(trace.conversation < 0, ABSENT, trace.conversation)))
    names = [name for name in ATTRIBUTES | found if name in found]
    return {"conversation" if name == CONVERSATION_NAME else name: found[name] for name in names}


class Split:
    """Divides a trace's requests into parts, one for each combination of values that some attributes take."""

    def __init__(self, trace: Trace, by: Sequence[str]) -> None:
        shown = shown_attributes(trace)
        self._trace = trace
        self.attributes = {name: shown[name] for name in (_found(given, shown, trace) for given in by)}
        # Taking 1 from ABSENT wraps it round to the largest number, so that requests without a value come last.
        keys = np.column_stack([attribute.column - 1 for attribute in self.attributes.values()])
        self._part = np.unique(keys, axis=0, return_inverse=True)[1].ravel()

    def rows(self, result: Result, ceiling_tokens: Column) -> list[dict[str, Any]]:
        """Returns a row for each part that has requests after the warm-up. Their counts add up to the result's."""
        end = len(ceiling_tokens)
        counted = np.arange(first_counted(end, result.settings.warmup), end)
        order = counted[np.argsort(self._part[counted], kind="stable")]
        _, starts, part = np.unique(self._part[order], return_index=True, return_inverse=True)
        requests = {name: column[order] for name, column in result.requests.items()}
        requests |= {"prompt_tokens": self._trace.prompt_tokens[order], "ceiling_tokens": ceiling_tokens[order]}
        requests |= {"output_tokens": self._trace.output_tokens[order]}

        figures: Figures = {name: one.take(order[starts]).values() for name, one in self.attributes.items()}
        figures |= _counts(requests, result, lambda column: np.add.reduceat(column, starts).tolist())
        if result.measured.serving:
            figures |= _latencies(requests, part)
        return [dict(zip(figures, values, strict=True)) for values in zip(*figures.values(), strict=True)]


def _found(given: str, shown: dict[str, Attribute], trace: Trace) -> str:
    """Returns the name of the attribute that the user means, or says which there are."""
    meant = "conversation" if squash(given) == squash(CONVERSATION_NAME) else given
    if name := next((name for name in shown if squash(name) == squash(meant)), None):
        return name
    has = f"It has: {', '.join(shown)}" if shown else "It has no attributes"
    field = next((name for name in [*ATTRIBUTES, "conversation"] if squash(name) == squash(meant)), None)
    mend = f"--columns {field}=NAME" if field else "--columns kind=NAME --by kind"
    cause = f"{trace.origin.name} has no attribute {brief(given)} for --by"
    raise InputError(f"{cause}. {has}. To use another of its fields, pass {mend}")


def _counts(requests: dict[str, Column], result: Result, total: Callable[[Any], list[int]]) -> Figures:
    prompts, hits = total(requests["prompt_tokens"]), total(requests["hit_tokens"])

    def shares(tokens: list[int]) -> list[float]:
        return [some / max(whole, 1) for some, whole in zip(tokens, prompts, strict=True)]

    figures: Figures = {
        "requests": total(np.ones_like(requests["prompt_tokens"])),
        "unservable": total(requests["unservable"].astype(np.int64)),
        "prompt_tokens": prompts,
        "hit_tokens": hits,
        "hit_rate": shares(hits),
        "ceiling_hit_rate": shares(total(requests["ceiling_tokens"])),
        "flops_saved": total(_flops(result.settings.model, requests["hit_tokens"])),
        "flops_total": total(_flops(result.settings.model, requests["prompt_tokens"])),
    }
    if lower := [f"{tier.name}_hit_tokens" for tier in result.measured.tiers[1:]]:
        figures["gpu_hit_tokens"] = total(requests["hit_tokens"] - sum(requests[key] for key in lower))
        figures |= {key: total(requests[key]) for key in lower}
    if result.measured.serving:
        figures["preemptions"] = total(requests["preemptions"])
    return figures


def _flops(model: Model, tokens: Column) -> Any:
    """Returns the FLOPs of each prefill as Python's integers, since their sums pass 64 bits."""
    lengths, which = np.unique(tokens, return_inverse=True)
    return np.array([model.prefill_flops(length) for length in lengths.tolist()], object)[which]


def _latencies(requests: dict[str, Column], part: Column) -> Figures:
    times = durations(requests, requests["output_tokens"])
    del times["e2e"]  # a result has none either
    return {
        f"{name}_{figure}_ms": values
        for name, (times_ns, timed) in times.items()
        for figure, values in _spreads(times_ns[timed] / NS_PER_MS, part[timed], int(part.max()) + 1).items()
    }


def _spreads(times: Any, part: Column, parts: int) -> Figures:
    """Returns each part's mean and percentiles, or None. All are found at once, as there may be a million parts."""
    counts = np.bincount(part, minlength=parts)
    starts, ordered = np.cumsum(counts) - counts, np.append(times[np.lexsort((times, part))], 0)
    spreads = {"mean": np.bincount(part, times, parts) / np.maximum(counts, 1)}
    for name, share in (("p50", 0.5), ("p99", 0.99)):
        spreads[name] = np.interp(starts + share * (counts - 1), np.arange(len(ordered)), ordered)
    return {
        name: np.where(counts > 0, values.astype(object), np.array(None)).tolist() for name, values in spreads.items()
    }
