"""What a comparison says, in plain words."""

from kvsim.analysis.hints_worth import hints_worth
from kvsim.analysis.points import resolve, run_points
from kvsim.analysis.sizing import Search, search
from kvsim.results.cheapest import choices, in_focus
from kvsim.results.differences import (
    MATTERS_POINTS,
    Difference,
    best_online,
    by_setup,
    difference,
    is_lru,
    is_offline,
    is_online,
    lru_among,
)
from kvsim.results.explanation.tables import break_sentence, place_of
from kvsim.results.hints import derived_hints
from kvsim.results.study import Study
from kvsim.results.text.captions import Document
from kvsim.results.text.tables import format_capacity
from kvsim.simulation.result import Result
from kvsim.sweep import Sweep
from kvsim_base.units import format_flops, format_ms

_TOO_SMALL = "The differences between the online policies and LRU are too small to matter."


def _latency_against(result: Result, rival: Result) -> list[str]:
    """Compares the mean latencies, unless there are none or an overload makes them meaningless."""
    ours, theirs = result.measured.serving, rival.measured.serving
    if not ours or not theirs or ours.overloaded or theirs.overloaded:
        return []
    pairs = {
        "time to first token": (ours.latency.ttft.mean_ms, theirs.latency.ttft.mean_ms),
        "time per output token": (ours.latency.tpot.mean_ms, theirs.latency.tpot.mean_ms),
    }
    parts = [f"mean {name} is {format_ms(a)} against {format_ms(b)}" for name, (a, b) in pairs.items() if a and b]
    return [f"Its {', and its '.join(parts)}."] if parts else []


class Findings:
    """Words the answer of a study, and runs the simulations that the answer needs and the study lacks."""

    def __init__(self, study: Study, sweep: Sweep) -> None:
        self._study = study
        self._sweep = sweep
        self.groups = by_setup(study)
        lacking = [group for group in self.groups if lru_among(group) is None]
        for group, lru in zip(lacking, self._run_as("lru", [group[0] for group in lacking]), strict=True):
            if lru is not None:
                group.append(lru)
        self.focus, self._why_in_focus = in_focus(study, self.groups) if self.groups else ([], "")
        """The rows of the setup that the answer is about."""

    def against_lru(self, result: Result) -> Difference | None:
        group = next((group for group in self.groups if result in group), [])
        lru = lru_among(group)
        return None if lru is None or lru is result else difference(self._study.trace, result, lru)

    def answer(self, explanation: Document | None) -> list[str]:
        """Returns the answer as sentences, of which the first is the headline. `explanation` is of the best row."""
        if explanation is None:
            return ["Every simulation failed.", "The notes below say why."]
        group = self.focus
        best = best_online(group)
        worth = hints_worth(self._study, [result for group in self.groups for result in group])
        if worth and not is_online(best):
            return worth.sentences
        on_break, on_results = self._on_break(best, explanation), self._on_results(best, group)
        if worth is None:
            return on_break + on_results
        gain = self.against_lru(best)
        if worth.points > (gain.points if gain else 0):
            return on_break + worth.sentences + on_results
        return on_break + on_results + worth.sentences

    def _on_break(self, best: Result, explanation: Document) -> list[str]:
        """Names the largest break, if it is worth more than any policy gains on LRU."""
        if not explanation["breaks"]:
            return []
        largest, gain = explanation["breaks"][0], self.against_lru(best)
        points = 100 * largest["recoverable_tokens"] / explanation["trace"]["prompt_tokens"]
        if points < max(MATTERS_POINTS, gain.points if gain else 0):
            return []
        place = place_of(largest["position"], largest["field"])
        headline = f"A break in the prompts at {place} costs up to {points:.1f} points, more than any policy wins."
        return [headline, break_sentence(largest, explanation)]

    def _on_results(self, best: Result, group: list[Result]) -> list[str]:
        if best.hits.ceiling_hit_rate == best.hits.hit_rate == 0:
            return ["No policy can help: the trace shows no shared prefix.", *self._between_setups()]
        if len(self._study.values["policy"]) == 1 and (between := self._between_setups()):
            return [*between, f"An unlimited cache would hit {best.hits.ceiling_hit_rate:.1%}."]
        if len(self._study.values["policy"]) == 1 and is_lru(best) and choices(self._study):
            return [
                f"At {self._study.setup(best) or 'this setup'}, LRU hits {best.hits.hit_rate:.1%}.",
                *self._headroom(best, group),
            ]
        return self._on_policies(best, group) + self._headroom(best, group) + self._between_setups()

    def _on_policies(self, best: Result, group: list[Result]) -> list[str]:
        lru, gain, name = lru_among(group), self.against_lru(best), best.settings.policy.label
        if lru is None:
            return [f"{name} hits the most, {best.hits.hit_rate:.1%}."]
        place = f"At {self._study.setup(best) or format_capacity(best.scenario.capacity_bytes)}"
        if len(self.groups) > 1:
            place += f", {self._why_in_focus}"
        lru_rate = f"{lru.hits.hit_rate:.1%}"
        if gain is None:
            online = list(filter(is_online, group))
            gaps = [gap for gap in map(self.against_lru, online) if gap]
            unhinted = " without hints" if any(self._study.values["hints"]) else ""
            is_clear = not gaps or any(gap.matters for gap in gaps)
            verdict = f"No policy tried beats LRU{unhinted}." if is_clear else _TOO_SMALL
            return [verdict, f"{place}, LRU hits {lru_rate} of prompt tokens, the most of the online policies."]
        measured = (
            f"{place}, {name} hits {best.hits.hit_rate:.1%} of prompt tokens and LRU {lru_rate}: "
            f"{gain.points:.1f} points more (95% interval {gain.low:.1f} to {gain.high:.1f})."
        )
        if not gain.matters:
            return [_TOO_SMALL, measured]
        more_flops = best.hits.flops_saved - lru.hits.flops_saved
        effect = f"It saves {format_flops(abs(more_flops))} {'more' if more_flops >= 0 else 'less'} prefill"
        headline = f"{name} is the best online policy, {gain.points:.1f} points above LRU."
        return [headline, measured, effect + ".", *_latency_against(best, lru), self._memory_to_match(lru, best)]

    def _memory_to_match(self, lru: Result, best: Result) -> str:
        match = Search(lru.settings, best.hits.hit_tokens, lru.scenario.capacity_blocks)
        search(self._sweep, [match])
        if match.enough is None:
            return "No amount of memory lets LRU match it."
        needed_bytes = match.enough.scenario.capacity_bytes
        ratio = needed_bytes / best.scenario.capacity_bytes
        return f"To match it, LRU would need {format_capacity(needed_bytes)}, {ratio:.2f} times the memory."

    def _headroom(self, best: Result, group: list[Result]) -> list[str]:
        settings = best.settings
        ceiling = f"An unlimited cache would hit {best.hits.ceiling_hit_rate:.1%}."
        if not best.scenario.engine.runs_belady or not best.scenario.routes_in_turn:
            return [ceiling]
        bound = next(filter(is_offline, group), None) or self._run_as("belady", [best])[0]
        if bound is None:
            return [ceiling]
        points = 100 * (bound.hits.hit_rate - best.hits.hit_rate)
        strict = settings.mode == "sequential" and not best.measured.tiers
        return [
            f"The offline {'bound' if strict else 'reference'}, which knows the future, hits "
            f"{bound.hits.hit_rate:.1%}: {abs(points):.1f} points {'more' if points >= 0 else 'less'}. {ceiling}"
        ]

    def _between_setups(self) -> list[str]:
        if len(self.groups) == 1 or set(self._study.varied) <= {"capacity", "hints"}:
            return []
        if choices(self._study):  # the most hits are no reason to pay for more
            return []
        unhinted = [result for result in self._study.succeeded if not derived_hints(result.settings)]
        if not (online := list(filter(is_online, unhinted)) or unhinted):
            return []
        worst, best = (pick(online, key=lambda result: result.hits.hit_rate) for pick in (min, max))
        if best.hits.hit_rate - worst.hits.hit_rate < MATTERS_POINTS / 100:
            return ["The setups differ too little in hit rate to matter."]
        lines = [
            f"The {word} hits, {r.hits.hit_rate:.1%}, come with {r.settings.policy.label}, {self._study.setup(r)}."
            for word, r in (("most", best), ("fewest", worst))
        ]
        if best.hits.prompt_tokens == worst.hits.prompt_tokens:
            lines.append(
                f"Their difference in points, with its 95% interval: {difference(self._study.trace, best, worst)}."
            )
        return lines

    def _run_as(self, policy: str, results: list[Result]) -> list[Result | None]:
        """Simulates each result's setup under another policy. None stands for one that is impossible or fails."""
        rows = run_points(self._sweep, [resolve(result.settings.changed(policy=policy)) for result in results])
        return [row if isinstance(row, Result) and row.error is None else None for row in rows]
