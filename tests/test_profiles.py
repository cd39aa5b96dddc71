"""Calibration on the CPU, the profile's file, and how a profile drives simulated time."""

import importlib.util
import json
import sys

import pytest

import kvsim
from helpers import ROOT, row, run, trace_of
from kvsim.costs.gpu import GPUS
from kvsim.costs.hf_config import load_model, presets
from kvsim.costs.kernel_sets import CALIBRATION
from kvsim.costs.profile import predicted_s, read_profile
from kvsim.costs.timing import Timing

SHIPPED = ROOT / "sim" / "kvsim" / "costs" / "presets" / "h100.json"


def timing(**settings):
    return kvsim.compare(trace_of([row([1])]), "lru", "100blocks", **settings).to_dict()["config"]["timing"]


@pytest.mark.one_build
def test_a_cpu_calibration_is_labelled_and_drives_a_run(kvsim_cli, tmp_path):
    pytest.importorskip("torch")
    done = kvsim_cli("calibrate", "--device", "cpu", "--quick", "--out", "cpu.json")
    profile = json.loads((tmp_path / "cpu.json").read_text())
    assert (done.code, profile["format_version"], profile["device_type"]) == (0, 2, "cpu")
    assert {"torch", "numpy"} <= set(profile["versions"])
    assert all(min(sample["seconds"]) > 0 for sample in profile["samples"])
    assert "nothing about PCIe" in done.err
    assert "nothing about PCIe" in timing(gpu=tmp_path / "cpu.json")


@pytest.mark.one_build
def test_a_profile_rebuilds_the_model_that_it_timed_and_names_its_stand_ins(kvsim_cli, tmp_path):
    pytest.importorskip("torch")
    small = {"hidden_size": 128, "intermediate_size": 128, "vocab_size": 512}
    (tmp_path / "config.json").write_text(json.dumps(presets()["jamba-1.5-mini"] | small))
    (tmp_path / "hf_quant_config.json").write_text('{"producer": {"name": "modelopt"}, "quant_algo": "FP8"}')
    shape = "--model", str(tmp_path), "--tp", "2", "--kv-dtype", "fp8"
    done = kvsim_cli("calibrate", "--device", "cpu", "--quick", *shape)
    (fit,) = read_profile(tmp_path / "profile.json").steps
    assert (fit.timed_model, fit.kv_dtype) == (load_model(tmp_path), "fp8")
    assert fit.timed_model.weights.active_in_fp8 > 0
    assert "stands in for Mamba-1" in fit.stand_ins[0]
    assert fit.stand_ins[0] in " ".join(done.err.split())
    assert "steps are an" not in timing(gpu=tmp_path / "profile.json", model=tmp_path, tp=2, kv_dtype="fp8")


def test_calibrating_without_torch_names_the_install_command(kvsim_cli, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "torch" else find_spec(name))
    monkeypatch.delitem(sys.modules, "kvsim.kernels", raising=False)
    done = kvsim_cli("calibrate")
    assert (done.code, 'pip install ".[gpu]"' in done.err) == (2, True)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 99}, "upgrade kvsim"),
        ({"format_version": None}, "not a kvsim GPU profile"),
        ({"steps": []}, "not a whole GPU profile"),
        ({"swaps": []}, "swap fit is missing"),
    ],
)
def test_bad_profiles(tmp_path, change, cause):
    (tmp_path / "p.json").write_text(json.dumps(json.loads(SHIPPED.read_text()) | change))
    with pytest.raises(kvsim.InputError, match=cause):
        timing(gpu=tmp_path / "p.json")


@pytest.mark.parametrize("gpu", ["h100", "h200"])
def test_simulated_steps_match_the_batches_held_out_of_the_fit(gpu, monkeypatch):
    monkeypatch.setattr("kvsim.costs.timing.ENGINE", CALIBRATION)  # the batches ran on calibration's own kernels
    for fit in GPUS[gpu].profile.steps:
        timing = Timing(fit.timed_model, GPUS[gpu], fit.tp, fit.kv_dtype)
        assert "steps are an estimate" not in timing.describe()
        alone = fit.curves.cost(fit.timed_model, fit.tp, fit.kv_dtype)  # without the all-reduce
        cost = timing.step_cost("gpu", False) if fit.tp == 1 else alone
        errors = [abs(predicted_s(cost, case.batch, case.decodes) / case.measured_s - 1) for case in fit.held_out]
        assert len(errors) >= 30
        assert sorted(errors)[len(errors) // 2] <= 0.05


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model": "gemma-3-27b"}, "extrapolated from"),
        ({"tp": 16, "model": "llama-3.1-70b"}, "all-reduce between GPUs is an estimate"),
        ({"tp": 2, "model": "qwen3-30b-a3b", "expert_parallel": True}, "expert parallelism is an estimate"),
        ({"kv_dtype": "fp8"}, "extrapolated from"),
        ({"gpu": "a100"}, "was not measured"),
    ],
)
def test_what_was_not_measured_says_so(settings, words):
    assert words in timing(**settings)
    assert "estimate" not in timing()


def test_host_work_adds_what_the_profile_measured():
    profile, trace = GPUS["h100"].profile, trace_of([row(range(512))])
    plain, slower, masked = (
        run(trace, **s)[0]["ttft_mean_ms"] for s in ({}, {"slot_mapping": "torch"}, {"sampling_mask": True})
    )
    slots_ms = {way: 1000 * points.seconds[points.sizes.index(8192)] for way, points in profile.slot_mapping.items()}
    assert slower - plain == pytest.approx(slots_ms["torch"] - slots_ms["gpu"], abs=1e-5)
    assert masked - plain == pytest.approx(1000 * profile.sampling_mask.by_rows.seconds[0], abs=1e-5)
