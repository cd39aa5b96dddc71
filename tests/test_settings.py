"""Settings that say when they act, and the notes that a user gets."""

import dataclasses
import json

import pytest

import kvsim
from kvsim.config.settings import SETTINGS
from kvsim.sweep.runner import Runner

SMALL = {"limit": 60, "policy": "lru", "capacity": "2GiB"}
OTHER_VALUES = {
    "state_fraction": 0.2,
    "cpu_policy": "mru",
    "cpu_write": "back",
    "cpu_shared": True,
    "disk_gb_per_s": 0.1,
    "disk_latency_ms": 50,
    "swap_space": "1GiB",
    "recompute_if_sooner": True,
    "router": "cache-aware",
    "gpu": "a100",
    "slot_mapping": "numpy",
    "sampling_mask": True,
    "swap_kernel": "per-page",
    "kv_layout": "block-outermost",
    "max_num_batched_tokens": 256,
    "max_num_seqs": 1,
    "watermark": 0.5,
    "long_prefill_token_threshold": 64,
    "reserve_full_isl": False,
}


def idle(comparison):
    return [note.split()[1] for note in comparison.notes if "has no effect" in note]


@pytest.mark.parametrize(
    "setup",
    [{}, {"step_ms": 9}, {"mode": "sequential", "disk_capacity": "4GiB", "replicas": 2}, {"cpu_capacity": "3GiB"}],
)
def test_a_setting_that_is_said_to_have_no_effect_has_none(setup):
    trace, setup = kvsim.generate().head(60), SMALL | setup
    others = {name: value for name, value in OTHER_VALUES.items() if name not in setup}
    flags = idle(kvsim.compare(trace, **setup | others))
    in_vain = {name: value for name, value in others.items() if SETTINGS[name].flag in flags}
    assert 3 < len(in_vain) < len(others)
    with_them, without = (kvsim.compare(trace, **setup | more).to_dict()["results"] for more in (in_vain, {}))
    assert with_them == without


def test_a_warning_names_the_setting_and_what_it_needs(kvsim_cli):
    done = kvsim_cli("compare", "--limit", 20, "--router", "cache-aware", "--save-baseline", "b.json")
    assert "Warning: --router has no effect here. It needs a fleet (--replicas 2 or more)." in done.err
    assert "no effect" not in kvsim_cli("check", "b.json").err
    assert idle(kvsim.compare(**SMALL, router="cache-aware", replicas=[1, 2])) == []
    assert idle(kvsim.curve(limit=20, points=2, cpu_policy="arc")) == ["--cpu-policy"]


def test_notes_that_differ_are_all_told():
    notes = " ".join(kvsim.compare(**SMALL, model="marconi-7b", state_fraction=[0.1, 0.9]).notes)
    assert ("10%" in notes, "90%" in notes) == (True, True)


def test_an_undeclared_setting_turns_the_shortcut_off(monkeypatch):
    replays, run = [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda *arguments: replays.append(1) or run(*arguments))
    setup = {"limit": 60, "policy": "lru", "capacity": "4GiB,8GiB,16GiB", "jobs": 1}
    kvsim.curve(**setup)
    assert len(replays) == 0
    monkeypatch.setitem(SETTINGS, "speedup", dataclasses.replace(SETTINGS["speedup"], harmless=False))
    kvsim.curve(**setup)
    assert len(replays) == 3


def test_a_baseline_from_before_a_setting_gets_its_earlier_value(monkeypatch, tmp_path):
    path = tmp_path / "b.json"
    kvsim.compare(**SMALL, block_size=256).save_baseline(path)
    stored = json.loads(path.read_text())
    del stored["settings"]["block_size"]
    path.write_text(json.dumps(stored))
    assert kvsim.check(path).to_dict()["results"][0]["status"] == "moved"
    monkeypatch.setitem(SETTINGS, "block_size", dataclasses.replace(SETTINGS["block_size"], before=256))
    assert kvsim.check(path).to_dict()["results"][0]["status"] == "same"
