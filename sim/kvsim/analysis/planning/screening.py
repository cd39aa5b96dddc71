"""Rules a deployment out from the start of the trace alone.

Until the next request arrives, a replay of the first requests is the whole replay. So the times that they have taken by
then are lower bounds, and if those already break a target, the rest of the trace cannot mend it.
"""

import numpy as np

from kvsim.config.settings import Settings
from kvsim.deployment.replay_input import ReplayInput
from kvsim.results.goals.slo import Slo, statistic
from kvsim.simulation.metrics import first_counted
from kvsim.simulation.result import Result
from kvsim.simulation.times import request_times
from kvsim_policies.contract import OfflinePolicy
from kvsim_traces.trace import Trace

_SHARES = 1 / 25, 1 / 5
_FEWEST_REQUESTS = 100


def screening_lengths(slo: Slo, replay: ReplayInput, settings: Settings) -> list[int]:
    """Lists how many first requests to try, in turn. In a closed loop they do not stand alone, so it lists none."""
    if settings.mode != "serving" or replay.next_turns or not any(target.time for target in slo.targets):
        return []
    requests = len(replay.trace)
    first = first_counted(requests, settings.warmup)
    return [first + count for share in _SHARES if (count := int(share * (requests - first))) >= _FEWEST_REQUESTS]


def can_screen(settings: Settings) -> bool:
    """A policy that knows the future acts otherwise when it is shown less of it."""
    return not any(isinstance(plugin.prototype, OfflinePolicy) for plugin in settings.plugins())


def must_miss(slo: Slo, trace: Trace, start: Result) -> bool:
    """Tells from a replay of the start of `trace` whether a replay of all of it misses a target."""
    first = first_counted(len(trace), start.settings.warmup)
    bounds = lower_bounds(slo, trace, start) | {"unservable": int(start.requests["unservable"][first:].sum())}
    ceilings = (target for target in slo.binding if not target.is_floor and bounds.get(target.metric))
    return any(not target.is_met_by(bounds[target.metric]) for target in ceilings)


def lower_bounds(slo: Slo, trace: Trace, start: Result) -> dict[str, float | None]:
    """Bounds the targets' times, by taking each later request to need no time at all."""
    now_ns, first = start.requests["arrival_ns"].max(), first_counted(len(trace), start.settings.warmup)
    so_far = {name: np.minimum(x, now_ns) if name.endswith("_ns") else x for name, x in start.requests.items()}
    times = request_times(so_far, trace.output_tokens)
    whole = {name: np.pad(ms, (0, len(trace) - len(ms)))[first:] for name, ms in times.items()}
    return {target.metric: statistic(target.metric, whole) for target in slo.targets if target.time}
