"""Learns the host's parameters from the latencies that clients saw.

A small change to the host reorders steps, and so moves single requests at random. The fit therefore matches the means
of groups of requests. Its unknowns are logarithms: of a factor for the whole host, and of each parameter's beside it.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from kvsim.analysis.validation.least_squares import minimise
from kvsim.costs.host import Host
from kvsim.results.validation.agreement import Fit
from kvsim.results.validation.pairing import LATENCIES, Mask, Pairing, Values
from kvsim_base.errors import InputError
from kvsim_base.progress import ProgressMeter
from kvsim_traces.trace import Column

_STRETCHES = 6
_HELD_OUT = 1, 4
_LEAST_REQUESTS = 2 * _STRETCHES
_MOST_GROUPS = 6
_GROUP_REQUESTS = 4
_OUTLIER = 4.0  # a request counts for at most this many medians of its group

# How far things are expected to stray, as standard deviations of logarithms.
_GROUP_SPREAD = 0.03  # of the mean of a large group, for all that the simulation leaves out
_REQUEST_SPREAD = 0.3
_HOST_SPREAD = 0.5  # of all parameters together: a slow host is slow at everything
_PARAMETER_SPREAD = 0.2  # of each parameter from the rest
_SAMPLER_SPREAD = 1.5  # the requests decide it: greedy sampling costs next to nothing, and top-p a sort

_FIRST_FACTORS = 1, 0.5, 2, 4  # work that hides behind the GPU shows no slope, so several hosts are tried at first
_LARGEST_FACTOR = 100


class Group(NamedTuple):
    """Requests that are alike in one way, and the latency of theirs that is to be matched."""

    latency: str
    requests: Column

    def miss(self, pairing: Pairing) -> float:
        """Returns the logarithm of simulated / measured."""
        measured, simulated = (
            np.nanmean(np.minimum(side, _OUTLIER * np.nanmedian(side)))
            for side in pairing.sides(self.latency, self.requests)
        )
        return float(np.log(simulated / measured))


def fit_host(unfitted: Pairing, replay: Callable[[Host], Pairing], shows_progress: bool) -> tuple[Pairing, Fit]:
    """Returns the replay with the fitted host. Every replay has all requests, since those held out are load too."""
    host, held_out = unfitted.result.settings.host, _held_out(unfitted)
    groups, names = list(groups_of(unfitted, ~held_out)), list(host.parameters())
    spreads = np.sqrt([_GROUP_SPREAD**2 + _REQUEST_SPREAD**2 / len(group.requests) for group in groups])
    prior_spreads = np.array([_SAMPLER_SPREAD if name == "sample_us" else _PARAMETER_SPREAD for name in names])

    def host_at(point: Values) -> Host:
        factors = np.exp(point[0] + point[1:]).clip(1 / _LARGEST_FACTOR, _LARGEST_FACTOR)
        values = factors * list(host.parameters().values())
        return host.changed(**{name: float(f"{value:.4g}") for name, value in zip(names, values, strict=True)})

    def residuals(point: Values) -> Values:
        pairing = replay(host_at(point))
        return np.concatenate([[group.miss(pairing) for group in groups] / spreads, _prior(point, prior_spreads)])

    starts = [np.append(np.log(factor), np.zeros(len(names))) for factor in _FIRST_FACTORS]
    with ProgressMeter("Fitting the host", shows_progress) as meter:
        best = minimise(residuals, starts, meter.update)
    return replay(host_at(best)), Fit(unfitted, held_out)


def groups_of(pairing: Pairing, among: Mask) -> Iterator[Group]:
    """Splits these requests in several ways, each of which tells some of the parameters apart."""
    uncached_tokens = pairing.trace.prompt_tokens - pairing.simulated["cached_tokens"]
    ways = [uncached_tokens, pairing.arrival_s]
    if not pairing.trace.origin.starts_are_drawn:
        ways.append(_in_flight(pairing))
    for latency in LATENCIES:
        chosen = pairing.compared(latency) & among
        if latency == "e2e_ms":  # it adds nothing where its two parts are known
            chosen &= ~pairing.compared("ttft_ms")
        requests = np.flatnonzero(chosen)
        count = int(np.clip(len(requests) // _GROUP_REQUESTS, 1, _MOST_GROUPS))
        for way in ways if len(requests) else ():
            yield from (Group(latency, part) for part in _split(requests, way, count))


def _prior(point: Values, spreads: Values) -> Values:
    """Returns the residuals that pull towards the unfitted host.

    A parameter's squared residual grows only linearly once it is far from the rest, as in Huber's loss. So one part
    that is much slower, such as a busy front end, does not drag along those that the run says little about.
    """
    strays = point[1:] / spreads
    return np.append(point[0] / _HOST_SPREAD, strays * np.sqrt(2 / (1 + np.hypot(1, strays))))


def _held_out(pairing: Pairing) -> Mask:
    """Leaves out whole stretches of time. Neighbours share their steps, so one would give away the other."""
    timed = np.flatnonzero(pairing.compared("ttft_ms") | pairing.compared("e2e_ms"))
    if len(timed) < _LEAST_REQUESTS:
        raise InputError(
            f"{pairing.trace.origin.name}: --fit needs {_LEAST_REQUESTS} requests that have a ttft_ms or an e2e_ms and "
            f"fit the pool, and there are {len(timed)}; record a longer run, or leave out --fit"
        )
    stretches = _split(timed, pairing.arrival_s, _STRETCHES)
    return np.isin(np.arange(len(pairing.trace)), np.concatenate([stretches[index] for index in _HELD_OUT]))


def _split(requests: Column, by: Values, count: int) -> list[Column]:
    return np.array_split(requests[np.argsort(by[requests], kind="stable")], count)


def _in_flight(pairing: Pairing) -> Values:
    """Counts the requests that each one finds in the simulated server."""
    arrival_s = pairing.arrival_s
    finish_s = arrival_s + np.nan_to_num(pairing.simulated["e2e_ms"]) / 1000
    arrived, finished = (np.searchsorted(np.sort(times), arrival_s) for times in (arrival_s, finish_s))
    return (arrived - finished).astype(np.float64)
