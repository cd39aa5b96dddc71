"""Runs the simulations that a report needs beyond its study: LRU, the offline bound and the capacity curves."""

from kvsim.analysis.explanation.explain import diagnose
from kvsim.analysis.findings import Findings
from kvsim.analysis.points import resolve, run_points
from kvsim.analysis.sizing import capacity_range
from kvsim.results.differences import Conclusions, best_online, name_of
from kvsim.results.plan_study import PlanStudy
from kvsim.results.study import Study
from kvsim.results.text.captions import Document
from kvsim.simulation.result import Result
from kvsim.sweep import Sweep

_CURVE_POINTS = 7


def conclude(study: Study, sweep: Sweep) -> Conclusions:
    if isinstance(study, PlanStudy):  # it has its answer, and needs nothing more
        return Conclusions([], [None] * len(study.points), study, *_explanation(study, study.chosen))
    study = study.fitting or study
    findings = Findings(study, sweep)
    gaps = [findings.against_lru(point) if isinstance(point, Result) else None for point in study.points]
    best = best_online(findings.focus) if findings.focus else None
    explanation, explained = _explanation(study, best)
    return Conclusions(findings.answer(explanation), gaps, _curves(study, findings, sweep), explanation, explained)


def _explanation(study: Study, result: Result | None) -> tuple[Document | None, str]:
    return (diagnose(study.whole_trace, result).document(), name_of(study, result)) if result else (None, "")


def _curves(study: Study, findings: Findings, sweep: Sweep) -> Study:
    """Runs the policies in one cache over the trace's whole range, unless the study has enough capacities."""
    if len(study.values["capacity"]) > 3 or not findings.groups:
        return study
    setups = [result.settings.basic() for result in findings.focus if result in study.results]
    capacities = capacity_range(sweep, setups, _CURVE_POINTS)
    points = [resolve(settings.changed(capacity=capacity)) for capacity in capacities for settings in setups]
    return Study(study.whole_trace, run_points(sweep, points, "Drawing capacity curves"))
