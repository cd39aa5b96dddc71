"""Each request as a server measured it and as it was simulated, and how far the two agree."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from kvsim.results.text.captions import Document
from kvsim.simulation.metrics import first_counted
from kvsim.simulation.result import Result
from kvsim.simulation.times import NS_PER_MS
from kvsim_traces.trace import NS_PER_S, Column, Trace

Values: TypeAlias = NDArray[np.float64]
"""A value for each request, and NaN for one that has none."""
Readings: TypeAlias = dict[str, Values]
"""Holds `cached_tokens`, and each of `LATENCIES`."""
Mask: TypeAlias = NDArray[np.bool_]

LATENCIES = {"ttft_ms": "TTFT", "tpot_ms": "TPOT", "e2e_ms": "end to end"}
_PERCENTILES = {"p50": 50, "p90": 90, "p99": 99}
STATISTICS = "mean", *_PERCENTILES


def readings(ttft_ms: Values, e2e_ms: Values, cached_tokens: Values, output_tokens: Column) -> Readings:
    """Adds the time per output token, which only an answer with tokens after its first has."""
    has_tpot = (output_tokens > 1) & (e2e_ms > ttft_ms)
    tpot_ms = np.where(has_tpot, (e2e_ms - ttft_ms) / np.maximum(output_tokens - 1, 1), np.nan)
    return {"cached_tokens": cached_tokens, "ttft_ms": ttft_ms, "tpot_ms": tpot_ms, "e2e_ms": e2e_ms}


@dataclass(frozen=True, eq=False)
class Pairing:
    """One simulation of a trace, beside the trace's measurements."""

    trace: Trace
    measured: Readings
    result: Result
    simulated: Readings
    arrival_s: Values
    """As simulated, since in a closed loop the trace does not say."""
    counted: Mask
    """The requests after the warm-up."""

    @classmethod
    def of(cls, trace: Trace, measured: Readings, result: Result) -> "Pairing":
        requests = result.requests
        arrival_ns = requests.get("arrival_ns", trace.arrival_ns)

        def ms_until(moment: str) -> Values:
            if moment not in requests:  # the sequential mode has no clock
                return np.full(len(trace), np.nan)
            return np.where(requests["unservable"], np.nan, (requests[moment] - arrival_ns) / NS_PER_MS)

        cached_tokens = requests["hit_tokens"].astype(np.float64)
        simulated = readings(ms_until("first_token_ns"), ms_until("finish_ns"), cached_tokens, trace.output_tokens)
        counted = np.arange(len(trace)) >= first_counted(len(trace), result.settings.warmup)
        return cls(trace, measured, result, simulated, arrival_ns / NS_PER_S, counted)

    def compared(self, name: str) -> Mask:
        """Tells which requests count and have this reading on both sides."""
        return np.asarray(self.counted & ~np.isnan(self.measured[name] + self.simulated[name]))

    def figures(self, among: Mask | bool = True) -> Document:
        """Sums up each reading that some of these requests have. Both sides cover the same requests."""
        figures = {}
        if (requests := self.compared("cached_tokens") & among).any():
            prompt_tokens = max(int(self.trace.prompt_tokens[requests].sum()), 1)
            measured, simulated = (float(side.sum()) / prompt_tokens for side in self.sides("cached_tokens", requests))
            rates = {"measured": measured, "simulated": simulated, "error_points": 100 * (simulated - measured)}
            figures["hit_rate"] = {"requests": int(requests.sum())} | rates
        for name in LATENCIES:
            if (requests := self.compared(name) & among).any():
                figures[name] = _latency_figures(*self.sides(name, requests))
        return figures

    def sides(self, name: str, requests: Mask | Column) -> tuple[Values, Values]:
        """Returns a reading of these requests as it was measured, and as it was simulated."""
        return self.measured[name][requests], self.simulated[name][requests]


def _latency_figures(measured: Values, simulated: Values) -> Document:
    def statistics(values: Values) -> list[float]:
        return [float(values.mean()), *np.percentile(values, list(_PERCENTILES.values())).tolist()]

    figures: Document = {"requests": len(measured)}
    for name, real, ours in zip(STATISTICS, statistics(measured), statistics(simulated), strict=True):
        figures[name] = {"measured": real, "simulated": ours, "error": ours / real - 1}
    return figures
