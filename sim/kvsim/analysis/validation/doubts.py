"""Warns of signs that the simulation is not of the server that was measured."""

from collections.abc import Iterator

import numpy as np

from kvsim.analysis.validation.host_fit import groups_of
from kvsim.costs.models.hub import preset_of
from kvsim.results.validation.agreement import Fit
from kvsim.results.validation.pairing import LATENCIES, Pairing
from kvsim_base.errors import brief
from kvsim_base.notes import Note, warning

_HIT_RATE_POINTS = 2.0
_UNEXPLAINED = 0.2  # the root mean square, over the groups of one latency, of the logarithm of simulated / measured
_PLAUSIBLE_HOST_FACTOR = 4.0
_PLAUSIBLE_PARAMETER_FACTOR = 10.0
_SUSPECTS = "Check --model, --gpu, --tp, --capacity and the scheduler's limits, or pass the launch line as --server."


def setup_doubts(pairing: Pairing, hits_are_copied: bool) -> Iterator[Note]:
    origin, settings = pairing.trace.origin, pairing.result.settings
    model, engine = origin.hints.get("model"), origin.hints.get("engine")
    if model and not _may_be_one_model(model, settings.model.name):
        yield warning(
            f"the file names the model {brief(model, 120)}, and {settings.model} is simulated; check --model."
        )
    if engine and engine != settings.engine:
        yield warning(
            f"the file names the engine {engine}, and {settings.engine} is simulated; pass --engine {engine}."
        )
    rate = pairing.figures().get("hit_rate")
    if rate and abs(rate["error_points"]) > _HIT_RATE_POINTS:
        causes = "" if hits_are_copied else "--policy, --block-size, whether the trace shows all sharing, "
        yield warning(
            f"the hit rates differ by {abs(rate['error_points']):.1f} points, which no host explains, so the latencies "
            f"are of different work. Check --capacity, {causes}and whether the server's cache was warm at the start."
        )


def fit_doubts(fitted: Pairing, fit: Fit) -> Iterator[Note]:
    groups = list(groups_of(fit.unfitted, fitted.counted))
    for latency, title in LATENCIES.items():
        misses = [group.miss(fitted) for group in groups if group.latency == latency]
        if misses and (typical := np.sqrt(np.mean(np.square(misses)))) > _UNEXPLAINED:
            yield warning(
                f"the host cannot explain the gap: groups of like requests are still off by about "
                f"{np.expm1(typical):.0%} in {title}. {_SUSPECTS}"
            )
    before, after = (pairing.result.settings.host.parameters() for pairing in (fit.unfitted, fitted))
    factors = {name: after[name] / value for name, value in before.items() if value}
    factors.pop("sample_us", None)  # greedy sampling takes it to nearly nothing
    furthest = max(factors, key=lambda name: abs(np.log(factors[name])))
    for what, factor, most in (
        ("the host's times", float(np.median(list(factors.values()))), _PLAUSIBLE_HOST_FACTOR),
        (furthest, factors[furthest], _PLAUSIBLE_PARAMETER_FACTOR),
    ):
        if not 1 / most <= factor <= most:
            yield warning(
                f"the fit multiplied {what} by {factor:.3g}, so the host may be standing in for something else, and "
                f"would mislead on other loads. {_SUSPECTS}"
            )
            return


def _may_be_one_model(hinted: str, simulated: str) -> bool:
    """A server may go by an id, a path or a nickname, so the last part of its name is enough."""
    return preset_of(hinted) == simulated or hinted.rstrip("/").rpartition("/")[2].lower() in simulated.lower()
