"""Tells whether a fleet kept up with its arrivals."""

import numpy as np

from kvsim_base.notes import Note, warning
from kvsim_traces.trace import NS_PER_S, Column

COMFORTABLE_LOAD = 0.7
"""A share of the highest sustained rate at which latencies say something of a real server."""
_FEWEST_REQUESTS = 20
# A burst overloads if one request in twenty waits longer than both of these.
_LONG_WAIT_NS = 10 * NS_PER_S
_LONG_WAIT_SERVICES = 4


def overloaded(subject: str, mend: str) -> Note:
    cause = "Requests came faster than they were served, so latencies measure the backlog."
    return warning(f"{subject} overloaded. {cause} {mend}".rstrip())


OVERLOADED = overloaded(
    "the setup is", f"Pass --load {COMFORTABLE_LOAD} in place of any --speedup, or raise --replicas."
)


def overload_notes(requests: dict[str, Column]) -> list[Note]:
    served = requests["unservable"] == 0
    order = np.argsort(requests["arrival_ns"][served], kind="stable")  # a closed loop may reorder them
    arrival, admit, finish = (requests[f"{moment}_ns"][served][order] for moment in ("arrival", "admit", "finish"))
    if len(arrival) < _FEWEST_REQUESTS:
        return []
    return [OVERLOADED] if _queue_keeps_growing(arrival, admit) or _backs_up(admit - arrival, finish - admit) else []


def _queue_keeps_growing(arrival_ns: Column, admit_ns: Column) -> bool:
    """Waits rise through the trace, and a backlog outlasts it."""
    waits = [part.mean() for part in np.array_split(admit_ns - arrival_ns, 3)]
    span_ns, needed_ns = arrival_ns[-1] - arrival_ns[0], admit_ns.max() - arrival_ns[0]
    return bool(span_ns and waits[0] < waits[1] < waits[2] and needed_ns > 1.05 * span_ns)


def _backs_up(wait_ns: Column, service_ns: Column) -> bool:
    """A burst leaves a backlog of several whole batches, even if a lull clears it."""
    return bool(np.percentile(wait_ns, 95) > max(_LONG_WAIT_NS, _LONG_WAIT_SERVICES * float(np.median(service_ns))))
