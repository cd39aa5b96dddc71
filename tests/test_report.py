"""The report: its words, its plots, and its behaviour in a browser."""

import csv
import html
import io
import json
import os
import re
import shlex
import shutil
from types import SimpleNamespace

import pytest

import kvsim
from helpers import GOLDEN, SAMPLES, hits, row, trace_of
from kvsim.results.differences import difference
from kvsim.results.plots.looks import looks_of

pytestmark = pytest.mark.one_build
EDGE = GOLDEN / "edge_trace.jsonl"
NASTY = ["<script>alert(1)</script>", "a|b", "=1+1", "$x^$ _y"]


def text_of(page, element):
    inner = re.search(rf'id="{element}">(.*?)</(header|pre)>', page, re.DOTALL)[1]
    return html.unescape(re.sub("<[^>]*>", " ", inner))


def answer(tmp_path, *arguments, **settings):
    kvsim.compare(*arguments, mode="sequential", **settings).report(tmp_path / "r.html")
    return text_of((tmp_path / "r.html").read_text(), "answer")


def test_the_answer_is_computed(tmp_path):
    trace = kvsim.generate(requests=800)
    text = answer(tmp_path, trace, "lfu,lru-k", "5000blocks")
    best, lru, bound = (sum(hits(trace, name, 5000)) / trace.prompt_tokens.sum() for name in ("lru-k", "lru", "belady"))
    assert f"lru-k is the best online policy, {100 * (best - lru):.1f} points above LRU" in text
    assert f"offline bound, which knows the future, hits {bound:.1%}" in text
    blocks = float(re.search(r"LRU would need ([\d.]+) GiB", text)[1]) * 512
    less, enough = (sum(hits(trace, "lru", int(blocks * x))) / trace.prompt_tokens.sum() for x in (0.98, 1.001))
    assert less < best <= enough


@pytest.mark.parametrize(
    ("trace", "policies", "capacity", "words"),
    [
        (EDGE, "lru,fifo", "1TiB", "too small to matter"),
        (None, "lru,mru", "50GiB", "No policy tried beats LRU"),
        (SAMPLES / "azure.csv", "lru,lfu", "1GiB", "no shared prefix"),
    ],
)
def test_other_answers(tmp_path, trace, policies, capacity, words):
    assert words in answer(tmp_path, trace, policies, capacity)


def test_a_gain_from_one_moment_is_not_trusted():
    def gain(burst):
        rows = [row([at, at] if at not in burst else [-1, -1], at=at) for at in range(640)]
        study = kvsim.compare(trace_of(rows), "lru,none", mode="sequential")._study
        return difference(study.trace, *study.results)

    at_once, spread_out = gain(range(16)), gain(range(0, 640, 40))
    assert at_once.points == spread_out.points > 1
    assert (at_once.matters, spread_out.matters) == (False, True)


def test_the_command_reproduces_it(kvsim_cli, tmp_path):
    flags = (
        "--policy lru --limit 200 --seed 3 --replicas 2 --cpu-capacity none,9GiB --no-reserve-full-isl --capacity 5GiB"
    )
    first = kvsim_cli("compare", *flags.split(), "--format", "json", "--report", "r.html")
    page = (tmp_path / "r.html").read_text()
    assert all(title in page for title in ("Hits by tier", "Load of each replica", "Pool use over time", "Swap of 8"))
    compare = shlex.split(text_of(page, "command"))
    again = kvsim_cli(*compare[1:-2], "--format", "json")
    assert json.loads(again.out)["results"] == json.loads(first.out)["results"]


def test_why_tokens_missed():
    trace = trace_of([row([1, 2]), row([3, 4]), row([1, 2])])  # the last finds nothing, and could find one block
    bars = kvsim.compare(trace, "lru", "2blocks", mode="sequential").plot("misses").axes[0].patches
    assert [bar.get_width() for bar in bars] == pytest.approx([0, 100 / 6, 100 / 6, 400 / 6])


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_plots_are_saved(kvsim_cli, tmp_path, suffix, start):
    kvsim_cli("curve", EDGE, "--policy", "lru", "--points", 3, "--plots", "plots", "--plot-format", suffix)
    assert (tmp_path / "plots" / f"capacity.{suffix}").read_bytes().startswith(start)


def test_a_policy_keeps_its_colour():
    result = kvsim.compare(EDGE, "lru,lfu,fifo", "1GiB,2GiB", limit=50)
    by_capacity = [line.get_color() for line in result.plot("capacity").axes[0].lines[:3]]
    assert [line.get_color() for line in result.plot("ttft").axes[0].lines] == by_capacity * 2
    assert len(set(by_capacity)) == 3


@pytest.mark.parametrize(("policies", "variants"), [(1, 9), (1, 45), (2, 9), (4, 3), (23, 2), (12, 12)])
def test_no_two_curves_look_alike(policies, variants):
    names = [f"policy {number}" for number in range(policies)]
    settings = [SimpleNamespace(policy=SimpleNamespace(label=name), hints=None) for name in names]
    rows = [(SimpleNamespace(settings=one), f"variant {number}") for one in settings for number in range(variants)]
    assert len({(look.colour, look.dashes) for look in looks_of(rows, names)}) == policies * variants


def test_the_curves_of_nine_fleets_differ_and_give_the_time_per_output_token():
    result = kvsim.compare(EDGE, "lru", replicas=[2, 3, 4], router="round-robin,sticky,cache-aware", limit=40)
    figure = result.plot("tpot")
    lines = figure.axes[0].lines
    assert len({line.get_color() for line in lines}) == len({text.get_text() for text in figure.legends[0].texts}) == 9
    assert [line.get_xdata()[100] for line in lines] == pytest.approx(list(result.summary["tpot_p50_ms"]))


@pytest.fixture(scope="module")
def nasty(tmp_path_factory):
    """A comparison whose trace and policies have names that are markup."""
    path = shutil.copy(EDGE, tmp_path_factory.mktemp("nasty") / "<img src=x onerror=alert(1)>a|b.jsonl")
    policies = [
        type(name, (kvsim.Policy,), {"rank": lambda _, run, n=n: run.hits * n}) for n, name in enumerate(NASTY, -2)
    ]
    return kvsim.compare(path, policies, "1GiB,600MiB")


def test_names_stay_text(nasty):
    from kvsim.results.text.tables import as_csv, as_markdown

    markdown = as_markdown(nasty.to_dict())
    assert not re.search("<script|<img", markdown + nasty._repr_html_())
    assert len({len(re.findall(r"(?<!\\)\|", line)) for line in markdown.splitlines() if line.startswith("|")}) == 1
    cells = [r["policy"] for r in csv.DictReader(io.StringIO(as_csv(nasty.to_dict())))]
    assert cells[:3] == [*NASTY[:2], "'=1+1"]


@pytest.mark.parametrize("width", [1280, 390])
def test_in_a_browser(nasty, tmp_path, width):
    chromium = os.environ.get("KVSIM_TEST_CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("needs Chromium on PATH, or in KVSIM_TEST_CHROMIUM")
    from playwright.sync_api import sync_playwright

    nasty.report(tmp_path / "r.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": width, "height": 800})
        events = []
        for event in ("console", "pageerror", "dialog", "request"):
            page.on(event, lambda happening: events.append(str(getattr(happening, "url", happening))))
        page.goto((tmp_path / "r.html").as_uri())

        def column(number):
            return page.locator(f"#results td:nth-child({number})").all_inner_texts()

        assert column(1) == NASTY * 2
        rates = [float(cell.removesuffix("%")) for cell in column(3)]
        for descending in (True, False):
            page.get_by_role("button", name="hit rate").click()
            assert [float(cell.removesuffix("%")) for cell in column(3)] == sorted(rates, reverse=descending) != rates
        page.get_by_role("button", name="capacity").click()
        assert column(2) == ["1 GiB"] * 4 + ["600 MiB"] * 4  # by size, not by spelling
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 9
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert [event for event in events if not event.startswith("data:")] == [(tmp_path / "r.html").as_uri()]
