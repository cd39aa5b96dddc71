"""What a search of a policy's options found."""

import dataclasses
from dataclasses import dataclass

from kvsim.results.differences import difference
from kvsim.results.goals.figures import more_is_better
from kvsim.results.study import Study
from kvsim.results.text import tables
from kvsim.results.text.captions import Document
from kvsim.results.text.escaping import terminal_text

METRICS = "hit_rate", "flops_saved", "ttft_mean_ms", "ttft_p50_ms", "ttft_p99_ms", "tpot_mean_ms"
"""The keys of a result that can be tuned for."""
_RIVALS = {"lru": "LRU", "defaults": "the defaults"}


@dataclass(frozen=True)
class Trial:
    policy: str
    options: dict[str, object]
    value: float | None = None
    """Of the metric, on the first part of the trace. It is None if there is an `error`."""
    error: str | None = None

    def merit(self, metric: str) -> float:
        """Returns the value, with the sign that makes more better."""
        assert self.value is not None
        return float(self.value if more_is_better(metric) else -self.value)


@dataclass(frozen=True)
class Tuned:
    metric: str
    fit_requests: int
    trials: list[Trial]
    best: Trial
    default_policy: str | None
    test: Study
    """LRU, the defaults and the best trial, on the requests that the search has not seen."""

    def document(self) -> Document:
        rows = {result.settings.policy.label: result for result in self.test.succeeded}
        gains = {
            name: dataclasses.asdict(difference(self.test.trace, rows[self.best.policy], rows[label]))
            for name, label in (("lru", "lru"), ("defaults", self.default_policy))
            if label in rows and self.best.policy in rows and label != self.best.policy
        }
        return self.test.document() | {
            "metric": self.metric,
            "fit_requests": self.fit_requests,
            "best": dataclasses.asdict(self.best),
            "hit_rate_gains": gains,
            "trials": list(map(dataclasses.asdict, self.trials)),
        }


def verdict(document: Document) -> list[str]:
    best, gains = document["best"], document["hit_rate_gains"]
    others = sum(bool(trial["options"]) for trial in document["trials"])
    defaults = "the defaults and " if others < len(document["trials"]) else ""
    lines = [
        f"The search tried {defaults}{others} {'set' if others == 1 else 'sets'} of options on the first "
        f"{document['fit_requests']:,} requests. The best {document['metric']} came with {best['policy']}"
        f"{'' if best['options'] else ', at its defaults'}. The table is of the other requests."
    ]
    for name, gain in gains.items():
        interval = f"95% interval {gain['low']:+.2f} to {gain['high']:+.2f}"
        move = f"moves the hit rate by {gain['points']:+.2f} points"
        lines.append(f"Against {_RIVALS[name]}, {best['policy']} {move} ({interval}).")
    if document["metric"] == "hit_rate" and "defaults" in gains and gains["defaults"]["low"] <= 0:
        lines.append("Keep the defaults: the test does not show that these options are better.")
    return lines


def as_text(document: Document) -> str:
    return "\n".join([tables.as_text(document), "", *map(terminal_text, verdict(document))])
