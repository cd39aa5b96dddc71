"""How long each request of a serving simulation took."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from kvsim.simulation.metrics import NS_PER_MS
from kvsim_traces.trace import Column

Times: TypeAlias = dict[str, NDArray[np.float64]]
"""Under `ttft`, `queue`, `tpot` and `e2e`, the milliseconds of each request, or NaN if it has no such time."""


def request_times(requests: dict[str, Column], output_tokens: Column) -> Times:
    arrival, admit, first, finish = (requests[f"{name}_ns"] for name in ("arrival", "admit", "first_token", "finish"))
    later_tokens = output_tokens[: len(arrival)] - 1
    per_token = np.where(later_tokens > 0, (finish - first) / np.maximum(later_tokens, 1), np.nan)
    times_ns = {"ttft": first - arrival, "queue": admit - arrival, "tpot": per_token, "e2e": finish - arrival}
    return {name: np.where(requests["unservable"], np.nan, ns / NS_PER_MS) for name, ns in times_ns.items()}
