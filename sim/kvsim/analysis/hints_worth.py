"""Says what a study's derived hints would be worth, beside the best that runs without them."""

from typing import NamedTuple

from kvsim.results.differences import best_online, difference, is_online
from kvsim.results.hints import derived_hints
from kvsim.results.study import Study
from kvsim.simulation.result import Result


class HintsWorth(NamedTuple):
    points: float
    """The gain over the best online row of the same setup, or 0 if none is shown to matter."""
    sentences: list[str]


def hints_worth(study: Study, results: list[Result]) -> HintsWorth | None:
    """Words the row with derived hints that gains most. Returns None if no row has any."""

    def setup(result: Result) -> dict[str, object]:
        return study.labels(result) | {"hints": None, "prefetch_s": None}

    def rival_of(hinted: Result) -> Result | None:
        online = [result for result in results if is_online(result) and setup(result) == setup(hinted)]
        return best_online(online) if online else None

    pairs = [(result, rival_of(result)) for result in results if derived_hints(result.settings)]
    if not pairs:
        return None
    hinted, rival = max(pairs, key=lambda pair: pair[0].hits.hit_rate - (pair[1].hits.hit_rate if pair[1] else 1))
    place = study.setup(hinted, without="hints")
    at_place = f" at {place}" if place else ""
    claim = (
        f"If clients sent hints as good as {hinted.settings.hints}, {hinted.settings.policy.label} would hit "
        f"{hinted.hits.hit_rate:.1%}{at_place}"
    )
    caveat = "Those hints were derived from the trace's future, so that is no online result."
    if rival is None:
        return HintsWorth(0, [f"{claim}.", caveat, "Add none to --hints to see what they gain."])
    gain = difference(study.trace, hinted, rival)
    against = f"against {rival.hits.hit_rate:.1%} for {rival.settings.policy.label}, the best without them"
    pays = gain.matters and gain.points > 0
    verdict = f"be worth {gain.points:.1f} points" if pays else "gain too little to matter"
    measured = f"{claim}, {against} (95% interval of the gain {gain.low:.1f} to {gain.high:.1f})."
    return HintsWorth(gain.points if pays else 0, [f"Sending hints would {verdict}.", measured, caveat])
