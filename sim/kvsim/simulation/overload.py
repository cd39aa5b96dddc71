"""Tells whether a fleet kept up with its arrivals."""

import numpy as np

from kvsim_base.notes import Note, warning
from kvsim_traces.trace import Column


def overload_notes(requests: dict[str, Column]) -> list[Note]:
    """Gives advice if the queue grows without bound: waits rise through the trace, and a backlog outlasts it."""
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
            "trace. Lower --speedup, or raise --replicas or --tp."
        )
    ]
