"""The report for whoever pays: the cheapest setup that suffices, and cost against latency."""

import pytest

import kvsim
from kvsim.results.cheapest import chosen
from kvsim.results.report.buying import buying_advice

pytestmark = pytest.mark.one_build
FLEETS = {"replicas": [1, 4, 8, 32], "speedup": 30, "jobs": 1}


@pytest.fixture(scope="module")
def trace():
    return kvsim.generate(requests=300)


@pytest.fixture
def few_plots(monkeypatch):
    """Spares a report the plots that tests/test_report.py covers, which take most of its time."""
    monkeypatch.setattr("kvsim.results.plots.plots.Plots.all", lambda *_, **__: {})


@pytest.fixture(scope="module")
def fleets(trace):
    return kvsim.compare(trace, "lru", **FLEETS)


def by_replicas(comparison):
    return {row["replicas"]: row for row in comparison.to_dict()["results"]}


def advice(comparison):
    return buying_advice(comparison._study)


def drawn(axes, label):
    return [line for line in axes.lines if line.get_label() == label]


def test_without_targets_the_largest_fleet_does_not_win(fleets):
    rows = by_replicas(fleets)
    near = [
        count
        for count, row in rows.items()
        if not row["overloaded"] and all(row[key] <= 2 * rows[32][key] for key in ("ttft_p99_ms", "tpot_mean_ms"))
    ]
    assert near == [8, 32]
    headline, _, cheaper, dearer, definition = advice(fleets)
    assert headline == "The cheapest setup that suffices takes 8 GPUs: 8 replicas."
    assert "at 4 GPUs" in cheaper
    assert "over the limit" in cheaper
    assert "at 32 GPUs" in dearer
    assert f"TPOT mean {rows[32]['tpot_mean_ms']:.1f} ms" in dearer
    assert "at most 2 times" in definition


@pytest.mark.usefixtures("few_plots")
def test_targets_and_prices_decide_and_are_drawn(trace, fleets, tmp_path):
    rows = by_replicas(fleets)
    limit = rows[4]["tpot_mean_ms"] + 0.01
    priced = kvsim.compare(trace, "lru", **FLEETS, slo={"tpot_mean_ms": limit}, price="h100=2.5")
    assert "meets the targets costs 10.00 an hour, on 4 GPUs" in advice(priced)[0]
    tpot, ttft = priced.plot("cost").axes
    assert [line.get_ydata()[0] for line in drawn(tpot, "target")] == [limit]
    assert not drawn(ttft, "target")
    assert drawn(tpot, "cheapest that suffices")[0].get_xydata().tolist() == [[10, rows[4]["tpot_mean_ms"]]]
    assert list(drawn(tpot, "front")[0].get_xdata()) == [10, 20, 80]
    assert list(drawn(tpot, "overloaded")[0].get_xdata()) == [2.5]
    priced.report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert f"<h1>{advice(priced)[0]}</h1>" in page
    assert page.count('<tr class="chosen">') == 1
    assert "Cost against TPOT mean" in page
    assert "The most hits" not in page


def test_targets_that_nothing_meets(trace):
    headline, nearest, *_ = advice(kvsim.compare(trace, "lru", replicas=[1, 2], limit=50, slo="tpot_mean_ms=1"))
    assert headline == "No setup tried meets the targets."
    assert "at 2 GPUs" in nearest
    assert "over the limit of 1.0 ms" in nearest


def test_an_overloaded_fleet_never_suffices(trace):
    swamped = kvsim.compare(trace, "lru", replicas=[1, 2], speedup=40, slo="hit_rate=0")
    assert all(row["slo_met"] and row["overloaded"] for row in swamped.to_dict()["results"])
    assert advice(swamped)[0] == "Every setup tried is overloaded."


def test_a_fleet_that_refuses_requests_never_suffices(trace):
    cramped = kvsim.compare(trace, "lru", "100blocks", replicas=[1, 2], limit=30)
    assert all(0 < count < 30 for count in cramped.summary["unservable"])
    assert advice(cramped)[0] == "No setup tried suffices."


def test_a_policy_that_knows_the_future_is_not_for_sale(trace):
    settings = {"capacity": "3000blocks", "mode": "sequential"}
    lru, belady = kvsim.compare(trace, "lru,belady", **settings).summary["hit_rate"]
    held = kvsim.compare(trace, "lru,belady", **settings, slo={"hit_rate": (lru + belady) / 2})
    assert list(held.summary["slo_met"]) == [False, True]
    assert advice(held)[0] == "No setup tried meets the targets."


def test_costs_are_compared_only_at_one_demand(trace):
    both = kvsim.compare(trace, "lru", replicas=[1, 8], speedup=[0.1, 30], jobs=1)
    assert [(one.settings.speedup, one.settings.replicas) for one in chosen(both._study)] == [(0.1, 1), (30, 8)]


def test_one_fleet_without_targets_leaves_nothing_to_choose(trace):
    alone = kvsim.compare(trace, "lru,fifo", replicas=2, limit=20)
    assert advice(alone) == []
    with pytest.raises(kvsim.InputError, match="no cost plot"):
        alone.plot("cost")


@pytest.mark.usefixtures("few_plots")
def test_an_overloaded_report_says_so_and_concludes_from_a_fleet_that_fits(tmp_path):
    comparison = kvsim.compare(kvsim.generate(requests=150), "lru", step_ms=400, max_num_seqs=64, jobs=1)
    comparison.report(tmp_path / "r.html")
    page, (fits,) = (tmp_path / "r.html").read_text(), comparison._study.fitting.results
    assert f"<h1>The setup asked for is overloaded. With {fits.settings.replicas} replicas" in page
    assert page.index("<h2>As asked: overloaded</h2>") < page.index("<h2>On a fleet that fits</h2>")
    assert fits.hits.hit_tokens != comparison.to_dict()["results"][0]["hit_tokens"]
    assert f"LRU hits {fits.hits.hit_rate:.1%}" in page


@pytest.mark.usefixtures("few_plots")
def test_a_plans_report_leads_with_the_plan_and_simulates_nothing(trace, tmp_path, monkeypatch):
    plan = kvsim.plan(trace, "lru,fifo", slo="tpot_mean_ms=20", speedup=30, replicas=[1, 4, 8], limit=150, jobs=1)
    monkeypatch.delattr("kvsim.sweep.Sweep.run")
    plan.report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    order = [
        f"<h1>{plan.answer.splitlines()[0]}</h1>",
        "Cost against TPOT mean",
        "What each policy saves",
        "<h2>Results",
    ]
    assert sorted(order, key=page.index) == order
    figure = plan.plot("cost")
    figure.draw_without_rendering()
    assert all(axes.get_window_extent().height > 1.5 * figure.dpi for axes in figure.axes)
    (ringed,) = drawn(figure.axes[0], "cheapest that suffices")
    assert ringed.get_xydata().tolist() == [[plan.best["gpus"], plan.best["tpot_mean_ms"]]]
