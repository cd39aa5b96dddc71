"""Gives each curve of a plot a colour and a line that no other curve has."""

from collections.abc import Sequence

from kvsim.results.hints import derived_hints
from kvsim.results.plots.chart import COLOURS, Look, look_of
from kvsim.results.study import distinct
from kvsim.simulation.result import Result

_MOST_LINES = 3  # that are easy to tell apart


def looks_of(rows: Sequence[tuple[Result, str]], policies: list[str]) -> list[Look]:
    """Styles results, each given with the words for its other settings.

    A policy has its colour and a variant its line. Colours are easier to tell apart than lines, so they go to the
    variants if there is one policy, or if the variants are many.
    """
    variants = distinct(variant for _, variant in rows)
    by_variant = len(policies) == 1 or len(variants) > max(len(policies), _MOST_LINES)
    lines = len(policies if by_variant else variants)
    looks = []
    for result, variant in rows:
        policy = result.settings.policy.label
        label = variant if variant and len(policies) == 1 else ", ".join(filter(None, [policy, variant]))
        label += " (derived hints)" if derived_hints(result.settings) else ""
        numbers = policies.index(policy), variants.index(variant)
        colour, line = numbers[::-1] if by_variant else numbers
        looks.append(look_of(label, colour, line + colour // len(COLOURS) * lines))  # a reused colour gets new lines
    return looks
