"""What a comparison says, in plain words."""

from dataclasses import dataclass

import numpy as np

from kvsim.analysis.sizing import Search, search
from kvsim.results.study import Study
from kvsim.results.tables import format_capacity
from kvsim.simulation.metrics import Result, first_counted
from kvsim.simulation.scenario import Scenario
from kvsim.sweep import Sweep
from kvsim_base.units import format_flops, format_ms
from kvsim_policies.contract import OfflinePolicy
from kvsim_policies.lru import Lru
from kvsim_traces.trace import Column, Trace

WINDOWS = 32
MATTERS_POINTS = 0.5
_RESAMPLES = 2000


@dataclass(frozen=True)
class Difference:
    """Of two hit rates, in points, with its 95% interval."""

    points: float
    low: float
    high: float

    @property
    def matters(self) -> bool:
        return abs(self.points) >= MATTERS_POINTS and self.low * self.high > 0

    def __str__(self) -> str:
        return f"{self.points:+.2f} ({self.low:+.2f} to {self.high:+.2f})"


def time_windows(trace: Trace, result: Result) -> Column:
    """The window of each counted request: equal spans of time, or equal counts where arrivals fill too few."""
    count = len(result.requests["hit_tokens"])
    arrival_ns = trace.arrival_ns[first_counted(count, result.scenario.settings.warmup) : count]
    by_time = ((arrival_ns - arrival_ns[0]) / (arrival_ns[-1] - arrival_ns[0] + 1) * WINDOWS).astype(np.int64)
    spread_out = np.bincount(by_time).max() <= len(by_time) / 4
    return np.minimum(by_time, WINDOWS - 1) if spread_out else np.arange(len(by_time)) * WINDOWS // len(by_time)


def difference(trace: Trace, result: Result, reference: Result) -> Difference:
    """Requests close in time share their fate, so whole windows are resampled, the same for both sides."""
    windows = time_windows(trace, result)
    count = len(result.requests["hit_tokens"])
    gains = result.requests["hit_tokens"] - reference.requests["hit_tokens"]
    gain, total = (np.bincount(windows, x[count - len(windows) : count]) for x in (gains, trace.prompt_tokens))
    gain, total = gain[total > 0], total[total > 0]
    if not len(total):
        return Difference(0, 0, 0)
    drawn = np.random.default_rng(0).integers(len(total), size=(_RESAMPLES, len(total)))
    low, high = np.percentile(100 * gain[drawn].sum(1) / total[drawn].sum(1), [2.5, 97.5])
    return Difference(float(100 * gain.sum() / total.sum()), float(low), float(high))


def is_offline(result: Result) -> bool:
    return isinstance(result.scenario.settings.policy.prototype, OfflinePolicy)


def by_setup(study: Study) -> list[list[Result]]:
    """The rows that differ in their policy alone."""
    groups: dict[str, list[Result]] = {}
    for result in study.succeeded:
        groups.setdefault(repr(study.labels(result)), []).append(result)
    return list(groups.values())


def lru_among(group: list[Result]) -> Result | None:
    return next((result for result in group if type(result.scenario.settings.policy.prototype) is Lru), None)


def best_online(group: list[Result]) -> Result:
    return max(
        group, key=lambda result: (not is_offline(result), result.metrics["hit_tokens"], result is lru_among(group))
    )


def most_telling(groups: list[list[Result]]) -> list[Result]:
    """The setup in which the best online policy is furthest ahead of LRU, or of the worst."""

    def lead(group: list[Result]) -> float:
        behind = lru_among(group) or min(group, key=lambda result: result.metrics["hit_rate"])
        return float(best_online(group).metrics["hit_rate"] - behind.metrics["hit_rate"])

    return max(groups, key=lead)


class Findings:
    """Runs what the answer needs and the study lacks."""

    def __init__(self, study: Study, sweep: Sweep) -> None:
        self._study = study
        self._sweep = sweep
        self.groups = by_setup(study)
        lacking = [group for group in self.groups if lru_among(group) is None]
        for group, lru in zip(lacking, self._run_as("lru", [group[0] for group in lacking]), strict=True):
            group += [lru] * (lru.outcome is not None)

    def against_lru(self, result: Result) -> Difference | None:
        group = next((group for group in self.groups if result in group), [])
        lru = lru_among(group)
        return None if lru is None or lru is result else difference(self._study.trace, result, lru)

    def answer(self) -> list[str]:
        """The first sentence is the headline."""
        if not self.groups:
            return ["Every run failed.", "The notes below say why."]
        group = most_telling(self.groups)
        best = best_online(group)
        if best.metrics["ceiling_hit_rate"] == best.metrics["hit_rate"] == 0:
            return ["No policy can help: the trace shows no shared prefix.", *self._between_setups()]
        if len(self._study.values["policy"]) == 1 and (between := self._between_setups()):
            return [*between, f"An unlimited cache would hit {best.metrics['ceiling_hit_rate']:.1%}."]
        return self._on_policies(best, group) + self._headroom(best, group) + self._between_setups()

    def _on_policies(self, best: Result, group: list[Result]) -> list[str]:
        lru, gain, name = lru_among(group), self.against_lru(best), best.metrics["policy"]
        if lru is None:
            return [f"{name} hits the most, {best.metrics['hit_rate']:.1%}."]
        place = f"At {self._study.setup(best) or format_capacity(best.scenario.capacity_bytes)}"
        place += f", where policy matters most of {len(self.groups)} setups" * (len(self.groups) > 1)
        lru_rate = f"{lru.metrics['hit_rate']:.1%}"
        if gain is None:
            online = [result for result in group if not is_offline(result)]
            gaps = [gap for gap in map(self.against_lru, online) if gap]
            verdict = "No policy tried beats LRU." if not gaps or any(gap.matters for gap in gaps) else _TOO_SMALL
            return [verdict, f"{place}, LRU hits {lru_rate} of prompt tokens, the most of the online policies."]
        measured = (
            f"{place}, {name} hits {best.metrics['hit_rate']:.1%} of prompt tokens and LRU {lru_rate}: "
            f"{gain.points:.1f} points more (95% interval {gain.low:.1f} to {gain.high:.1f})."
        )
        if not gain.matters:
            return [_TOO_SMALL, measured]
        more_flops = best.metrics["flops_saved"] - lru.metrics["flops_saved"]
        effect = f"It saves {format_flops(abs(more_flops))} {'more' if more_flops >= 0 else 'less'} prefill"
        if best.metrics.get("ttft_mean_ms") and not (best.metrics["overloaded"] or lru.metrics["overloaded"]):
            times = (format_ms(result.metrics["ttft_mean_ms"]) for result in (best, lru))
            effect += ", and its mean time to first token is {} against {}".format(*times)
        headline = f"{name} is the best online policy, {gain.points:.1f} points above LRU."
        return [headline, measured, effect + ".", self._memory_to_match(lru, best)]

    def _memory_to_match(self, lru: Result, best: Result) -> str:
        match = Search(lru.scenario.settings, best.metrics["hit_tokens"], lru.scenario.capacity_blocks)
        search(self._sweep, [match])
        if match.enough is None:
            return "No amount of memory lets LRU match it."
        needed_bytes = match.enough.scenario.capacity_bytes
        ratio = needed_bytes / best.scenario.capacity_bytes
        return f"To match it, LRU would need {format_capacity(needed_bytes)}, {ratio:.2f} times the memory."

    def _headroom(self, best: Result, group: list[Result]) -> list[str]:
        settings = best.scenario.settings
        ceiling = f"An unlimited cache would hit {best.metrics['ceiling_hit_rate']:.1%}."
        if settings.engine != "vllm" or not best.scenario.routes_in_turn:
            return [ceiling]
        bound = next(filter(is_offline, group), None) or self._run_as("belady", [best])[0]
        if bound.outcome is None:
            return [ceiling]
        points = 100 * (bound.metrics["hit_rate"] - best.metrics["hit_rate"])
        strict = settings.mode == "sequential" and not best.scenario.offloads
        return [
            f"The offline {'bound' if strict else 'reference'}, which knows the future, hits "
            f"{bound.metrics['hit_rate']:.1%}: {abs(points):.1f} points {'more' if points >= 0 else 'less'}. {ceiling}"
        ]

    def _between_setups(self) -> list[str]:
        if len(self.groups) == 1 or self._study.varied == ["capacity"]:
            return []
        online = [result for result in self._study.succeeded if not is_offline(result)] or self._study.succeeded
        worst, best = (pick(online, key=lambda result: result.metrics["hit_rate"]) for pick in (min, max))
        if best.metrics["hit_rate"] - worst.metrics["hit_rate"] < MATTERS_POINTS / 100:
            return ["The setups differ too little in hit rate to matter."]
        lines = [
            f"The {word} hits, {r.metrics['hit_rate']:.1%}, come with {r.metrics['policy']}, {self._study.setup(r)}."
            for word, r in (("most", best), ("fewest", worst))
        ]
        if best.metrics["prompt_tokens"] == worst.metrics["prompt_tokens"]:
            lines.append(
                f"Their difference in points, with its 95% interval: {difference(self._study.trace, best, worst)}."
            )
        return lines

    def _run_as(self, policy: str, results: list[Result]) -> list[Result]:
        return self._sweep.run([Scenario(result.scenario.settings.changed(policy=policy)) for result in results])


_TOO_SMALL = "The differences between the online policies and LRU are too small to matter."
