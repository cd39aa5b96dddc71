"""Replays published measurements of live servers, and prints the errors of docs/how-it-works/validation.md.

python latency.py          the default host's errors, by class of model
python latency.py --fit    fits the free constants again: to all points, and with each model family left out
python latency.py --fleet  only llm-d's fleet, load by load: the errors of docs/guides/routers.md
"""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pandas as pd

import inputs
from kvsim.costs import timing
from kvsim.costs.hf_config import model_from_fields
from kvsim.costs.host import HOSTS, Host
from kvsim.costs.kernel_sets import CALIBRATION, ENGINE
from kvsim.deployment.accuracy import Accuracy, class_of
from kvsim.deployment.replay_input import ReplayInput
from kvsim.simulation.grid import expand
from kvsim.simulation.scenario import Scenario
from kvsim.simulation.simulate import simulate

sys.path.append(str(inputs.DATA / "live"))
import score_published  # these come with the measurements, and rebuild their workloads
import score_recordings

_OF_HOST = "request_ms", "sample_us"
_OF_ENGINE = "routing_skew", "four_bit_slowdown"
FREE = {name: getattr(HOSTS["default"], name) for name in _OF_HOST}
FREE |= {name: getattr(ENGINE, name) for name in _OF_ENGINE} | {"start_s": CALIBRATION.start_s}
UNKNOWN_FLAGS = "flags unknown"
_RECORDED_CLASS = "dense 16-bit models on the H100 or H200"
_FLAGS = *score_published.FLAGS, *score_published.NEWER_FLAGS
_OF_CASE = "gpu", "tp", "replicas", "kv_dtype"
_TPOT_WEIGHT = 2  # its errors are about half as large
# The fleet's file says "cache-aware" for llm-d's scheduler, v0.8.0. Its weights are those in the guide's
# scheduler/precise-prefix-cache-aware.values.yaml, at the commit that published the figures.
LLM_D_GUIDE = "llm-d:prefix=3:queue=2:kv_use=2:no_hit_lru=2:min_max=true"


@dataclass
class Point:
    """One load on one deployment, with the mean times that its clients saw."""

    labels: dict[str, str]
    scenario: Scenario
    replay: ReplayInput
    counted: slice
    measured_ms: list[float]

    def ratios(self, host: Host) -> np.ndarray:
        """Simulated over measured, of the time to first token and of the time per output token."""
        requests = simulate(self.replay, Scenario(self.scenario.settings.changed(host=host))).requests
        first_ns, outputs = requests["first_token_ns"], self.replay.trace.output_tokens
        times_ns = first_ns - requests["arrival_ns"], (requests["finish_ns"] - first_ns) / (outputs - 1)
        return np.array([ns[self.counted].mean() / 1e6 for ns in times_ns]) / self.measured_ms


def read_points() -> list[Point]:
    """A fleet is left out, since its pool's size was not published."""
    return [_point(case, point) for case in _cases() if case["replicas"] == 1 for point in case["points"]]


def _cases() -> list[dict]:
    return [json.loads(path.read_text()) for path in sorted((inputs.DATA / "live" / "published").glob("*.json"))]


def _point(case: dict, point: dict) -> Point:
    workload, flags = point["workload"], case["flags"] | point["flags"]
    trace = getattr(score_published, workload["kind"])(workload, np.random.default_rng(0))
    values = {name: flags[name] for name in _FLAGS} | {name: case[name] for name in _OF_CASE}
    values["model"] = model_from_fields(case["name"], case["model_config"])
    values["capacity"] = case["kv_capacity_tokens"] and f"{case['kv_capacity_tokens']}tokens"
    (settings,) = expand(values | {"policy": "lru" if flags["prefix_caching"] else "none"})
    labels = {"deployment": case["name"], "point": point["name"], "family": case["model_config"]["model_type"]}
    knows_flags = not any("no flags are recorded" in assumption for assumption in case["assumed"])
    labels["class"] = class_of(settings.model, settings.gpu) if knows_flags else UNKNOWN_FLAGS
    counted = slice(-(workload.get("requests") or round(workload["rate"] * workload["seconds"])), None)
    measured_ms = [point["measured"].get(key, np.nan) for key in ("ttft_mean_ms", "tpot_mean_ms")]
    return Point(labels, Scenario(settings), ReplayInput(trace, settings), counted, measured_ms)


def fleet_rows(router: str = LLM_D_GUIDE) -> Iterator[dict]:
    """Each load of llm-d's fleet, behind a Kubernetes service or a router: what was measured, and the errors in %."""
    (case,) = (case for case in _cases() if case["replicas"] > 1)
    for load in case["points"]:
        name = "round-robin" if load["flags"]["router"] == "round-robin" else router
        yield {"router": name.partition(":")[0]} | fleet_row(case, load | {"flags": {"router": name}})


def fleet_row(case: dict, load: dict) -> dict:
    point = _point(case, load)
    trace, counted = point.replay.trace, point.counted
    requests = {name: column[counted] for name, column in simulate(point.replay, point.scenario).requests.items()}
    arrival_ms, first_ms, finish_ms = (requests[f"{name}_ns"] / 1e6 for name in ("arrival", "first_token", "finish"))
    outputs = trace.output_tokens[counted]
    simulated = {
        "ttft_mean_ms": (first_ms - arrival_ms).mean(),
        "tpot_mean_ms": ((finish_ms - first_ms) / (outputs - 1)).mean(),
        "output_tokens_per_s": 1000 * outputs.sum() / (finish_ms.max() - arrival_ms.min()),
    }
    row = {"rate": load["workload"]["rate"]}
    for name, value in simulated.items():
        measured = load["measured"].get(name, np.nan)
        row |= {name: measured, f"{name.partition('_')[0]} error": 100 * (value / measured - 1)}
    return row | {"simulated hit %": 100 * requests["hit_tokens"].sum() / trace.prompt_tokens[counted].sum()}


def report_fleet() -> None:
    """Nothing was fitted to these loads."""
    table = pd.DataFrame(fleet_rows())
    means = table.filter(like="error").abs().groupby(table.router).mean()
    print(f"llm-d's fleet: measured, and signed errors in %\n{table.round(1).to_string(index=False, na_rep='')}\n")
    print(f"Mean absolute errors, %\n{means.round(1).to_string()}")


def log_ratios(points: list[Point], constants: dict[str, float]) -> np.ndarray:
    host = HOSTS["default"].changed(**{name: constants[name] for name in _OF_HOST})
    engine = ENGINE._replace(**{name: constants[name] for name in _OF_ENGINE})
    with mock.patch.multiple(timing, ENGINE=engine, CALIBRATION=CALIBRATION._replace(start_s=constants["start_s"])):
        return np.log([point.ratios(host) for point in points])


def fitted(errors: np.ndarray, slopes: np.ndarray) -> dict[str, float]:
    """One Gauss-Newton step towards the least absolute error. Times are nearly linear in the constants."""
    weights = np.ones_like(errors) * [1, _TPOT_WEIGHT]
    a, b, change = (slopes * weights[..., None]).reshape(-1, len(FREE)), (errors * weights).ravel(), np.zeros(len(FREE))
    for _ in range(50):
        scale = 1 / np.sqrt(np.abs(a @ change + b) + 0.02)
        change = np.linalg.lstsq(a * scale[:, None], -b * scale, rcond=None)[0]
    return {name: float(f"{FREE[name] * max(1 + step, 0):.2g}") for name, step in zip(FREE, change, strict=True)}


def slopes_of(points: list[Point]) -> np.ndarray:
    """How each error moves with each constant, for a change by its own size."""

    def scaled(name: str, factor: float) -> np.ndarray:
        return log_ratios(points, FREE | {name: FREE[name] * factor})

    return np.stack([(scaled(name, 1.2) - scaled(name, 0.8)) / 0.4 for name in FREE], axis=-1)


def report(title: str, points: list[Point], errors: np.ndarray, by: str) -> None:
    percent = pd.DataFrame(100 * np.expm1(errors), columns=["ttft", "tpot"])
    groups = [point.labels[by] for point in points]
    table = percent.abs().groupby(groups).mean().join(percent.groupby(groups).mean().add_suffix(" signed"))
    table.insert(0, "points", percent.groupby(groups).size())
    table.loc["all"] = [len(percent), *percent.abs().mean(), *percent.mean()]
    print(f"{title}: mean absolute and signed errors, %\n{table.round(1).to_string()}\n", flush=True)


def by_class(points: list[Point], errors: np.ndarray) -> dict[str, Accuracy]:
    """The errors that outputs state: of the published loads whose flags are known, and of the recorded runs."""
    recorded = score_recordings.errors(inputs.DATA / "live" / "recordings", fitted=False)
    recorded = recorded.drop(list(score_recordings.UNSCORED))[["ttft", "tpot"]].abs().to_numpy()
    percent = np.concatenate([100 * np.abs(np.expm1(errors)), recorded])
    classes = np.array([point.labels["class"] for point in points] + [_RECORDED_CLASS] * len(recorded))
    return {
        name: Accuracy(int((classes == name).sum()), *map(round, percent[classes == name].mean(0)))
        for name in sorted(set(classes.tolist()) - {UNKNOWN_FLAGS})
    }


def refit(points: list[Point], errors: np.ndarray) -> None:
    """Deployments whose flags are unknown are scored, and never fitted to."""
    slopes, families = slopes_of(points), np.array([point.labels["family"] for point in points])
    usable = np.array([point.labels["class"] != UNKNOWN_FLAGS for point in points])
    print(f"Fitted to all families: {fitted(errors[usable], slopes[usable])}\n")
    left_out = np.empty_like(errors)
    for family in set(families):
        others = usable & (families != family)
        own = [point for point in points if point.labels["family"] == family]
        left_out[families == family] = log_ratios(own, fitted(errors[others], slopes[others]))
    for label in ("family", "class"):
        report("Each family left out of the fit", points, left_out, label)


def report_servers() -> None:
    published = read_points()
    in_sample = log_ratios(published, FREE)
    for label in ("deployment", "family", "class"):
        report("In-sample", published, in_sample, label)
    print(*by_class(published, in_sample).items(), "", sep="\n")
    if "--fit" in sys.argv:
        refit(published, in_sample)


if __name__ == "__main__":
    if "--fleet" not in sys.argv:
        report_servers()
    report_fleet()
