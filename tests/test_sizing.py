"""The search for the least capacity that reaches a goal, on made-up curves."""

import math
from types import SimpleNamespace

import pytest

from kvsim.analysis.sizing import Search


@pytest.mark.parametrize(
    ("hit_tokens", "most_tries"),
    [(lambda blocks: int(1e6 * math.tanh(blocks / 1e5)), 3), (lambda blocks: 800_000 * (blocks >= 100_123), 11)],
    ids=["smooth", "one step"],
)
def test_the_answer_is_enough_and_one_percent_less_is_not(hit_tokens, most_tries):
    def result(blocks):
        scenario, hits = SimpleNamespace(capacity_blocks=blocks), SimpleNamespace(hit_tokens=hit_tokens(blocks))
        return SimpleNamespace(scenario=scenario, hits=hits, error=None)

    search, tries = Search(None, 800_000), 0
    search.learn(result(80_000))
    search.learn(result(144_000))
    while blocks := search.next_blocks(10**9):
        search.learn(result(blocks))
        tries += 1
    found = search.enough.scenario.capacity_blocks
    assert hit_tokens(int(found / 1.01)) < 800_000 <= hit_tokens(found)
    assert tries <= most_tries
