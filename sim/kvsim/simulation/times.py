"""How long each request of a serving simulation took."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kvsim_traces.trace import Column

NS_PER_MS = 1e6
Times: TypeAlias = dict[str, NDArray[np.float64]]
"""Under `ttft`, `queue`, `tpot` and `e2e`, the milliseconds of each request, or NaN if it has no such time."""


class Durations(NamedTuple):
    """One time of each request. It has a meaning only where `is_timed`."""

    ns: NDArray[Any]
    is_timed: NDArray[np.bool_]


def durations(requests: dict[str, Column], output_tokens: Column) -> dict[str, Durations]:
    """An unservable request has no times, and one with a single output token has no time per output token."""
    arrival, admit, first, finish = (requests[f"{name}_ns"] for name in ("arrival", "admit", "first_token", "finish"))
    served, later_tokens = requests["unservable"] == 0, output_tokens[: len(arrival)] - 1
    return {
        "ttft": Durations(first - arrival, served),
        "queue": Durations(admit - arrival, served),
        "tpot": Durations((finish - first) / np.maximum(later_tokens, 1), served & (later_tokens > 0)),
        "e2e": Durations(finish - arrival, served),
    }


def request_times(requests: dict[str, Column], output_tokens: Column) -> Times:
    return {
        name: np.where(is_timed, ns / NS_PER_MS, np.nan)
        for name, (ns, is_timed) in durations(requests, output_tokens).items()
    }
