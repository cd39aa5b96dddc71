"""The learned policy: what it reads, the LRU that guards it, and its memory."""

import gc
import random

import pytest

import kvsim
from helpers import hits, row, run, trace_of
from kvsim_policies.learned.guard import Guard
from kvsim_policies.learned.history import Piece
from kvsim_policies.learned.policy import Learned

GROUPS = [{"model": "gpt-oss-120b", "tp": 2}, {"model": "qwen3-next-80b", "tp": 4}]


def returning_by(field, returns, leaves):
    """Alike conversations, of which a third come back once, 60 seconds later. Only one field tells which."""
    rng, rows = random.Random(0), []
    for second in range(400):
        ids, comes_back = range(10 * second, 10 * second + 8), rng.random() < 1 / 3
        rows.append(row(ids, at=1000 * second, **{field: returns if comes_back else leaves}))
        if comes_back:
            rows.append(row([*ids, 10 * second + 8], at=1000 * (second + 60), **{field: leaves}))
    return trace_of(sorted(rows, key=lambda one: one["timestamp"]), columns={field: field})


def points_over_lru(trace, capacity, **settings):
    lru, learned = kvsim.compare(trace, ["lru", "learned"], capacity, jobs=1, **settings).summary["hit_rate"]
    return 100 * (learned - lru)


@pytest.fixture
def shadows(monkeypatch):
    """Those that the guard has been shown."""
    seen, init = [], Guard.__init__
    monkeypatch.setattr(
        Guard, "__init__", lambda guard, shadow, blocks: seen.append(shadow) or init(guard, shadow, blocks)
    )
    return seen


@pytest.mark.parametrize(
    ("field", "returns", "leaves"),
    [
        ("stop_reason", "tool_use", "end_turn"),
        ("kind", "agent", "search"),
        ("tenant", "a", "b"),
        ("resume_in_s", 60, 5000),
        ("is_last_turn", 0, 1),
        ("retention_priority", 90, 10),
        ("retention_s", 100, 0),
    ],
)
def test_it_learns_what_an_attribute_foretells(field, returns, leaves):
    """The cache has room for those that come back, and for less than half of all."""
    told, untold = (sum(hits(returning_by(field, x, leaves), "learned", 250)) for x in (returns, leaves))
    assert told > 1.5 * untold > 0


def test_it_cannot_see_the_future_once_it_has_learned():
    assert hits(kvsim.generate().head(600), "learned") == hits(kvsim.generate(), "learned", limit=900)[:600]


@pytest.mark.parametrize("mode", ["sequential", "serving"])
def test_its_shadow_hits_what_lru_does(shadows, mode):
    points = points_over_lru(kvsim.generate(requests=600), "10GiB", mode=mode, block_size=64)
    assert points > 3
    assert 100 * shadows[-1].lead_blocks / shadows[-1].seen_blocks == pytest.approx(points, abs=0.3)


@pytest.mark.parametrize("model", GROUPS, ids=lambda model: model["model"])
def test_on_layer_groups_it_is_level_with_lru_and_its_shadow_once_it_falls_back(monkeypatch, shadows, model):
    monkeypatch.setattr(Guard, "update", lambda guard: setattr(guard, "falls_back", True))
    trace = kvsim.generate("agent", requests=400)
    assert points_over_lru(trace, "8GiB", mode="sequential", block_size=64, **model) == pytest.approx(0, abs=0.2)
    assert shadows[-1].lead_blocks / shadows[-1].seen_blocks == pytest.approx(0, abs=0.002)


def test_the_guard_stops_a_model_that_is_wrong(monkeypatch):
    monkeypatch.setattr("kvsim_policies.learned.hazard.Hazard.worth", lambda _, rows, __: rows.ages_s.clip(0, 1e6) ** 4)
    trace, setup = kvsim.generate("agent", requests=600), {"block_size": 64, "mode": "serving"}
    guarded = points_over_lru(trace, "40GiB", **setup)
    monkeypatch.setattr(Guard, "update", lambda _: None)
    assert points_over_lru(trace, "40GiB", **setup) < 3 * guarded < 0


def test_it_beats_arc_in_a_small_cache():
    trace = kvsim.generate(requests=600)
    assert sum(hits(trace, "learned", 400, block_size=64)) > sum(hits(trace, "arc", 400, block_size=64))


def test_it_forgets_old_requests(monkeypatch):
    """The pieces that are alive when the last request ends are no more after four times the requests."""
    alive, on_release = [], Learned.on_release

    def counting(policy, release):
        if release.request in (299, 1199):
            gc.collect()
            alive.append(sum(type(one) is Piece for one in gc.get_objects()))
        on_release(policy, release)

    monkeypatch.setattr(Learned, "on_release", counting)
    run(kvsim.generate(requests=1200), "learned:history=128", 1000, block_size=64, mode="sequential")
    assert 0 < alive[1] < 1.5 * alive[0]


def test_the_first_version_gives_its_figure():
    """As release 0.1.0 stored it, within the rounding of another CPU."""
    summary, _ = run(kvsim.generate(), "kvsim_policies.learned.first.policy:Learned", 15_360, mode="sequential")
    assert summary["hit_rate"] == pytest.approx(0.5928, abs=0.01)
