"""Fits a policy's options to the first part of a trace, and tests them on the rest."""

import dataclasses
import warnings
from dataclasses import dataclass

from kvsim.analysis.points import resolve, resolve_all, run_points, run_study
from kvsim.analysis.tuning.space import Space
from kvsim.config.settings import Settings
from kvsim.results.tuning import METRICS, Trial, Tuned
from kvsim.sweep import Sweep
from kvsim_base.errors import InputError
from kvsim_base.notes import warning
from kvsim_base.options import choice, integer, number, option
from kvsim_base.progress import ProgressMeter

_GROUP = "Tuning"
_BATCH_TRIALS = 8  # they run side by side; a fixed number keeps the result the same for any --jobs


@dataclass(frozen=True)
class SearchOptions:
    trials: int = option(32, integer(1, 100_000), "How many values to try.", _GROUP)
    fit_share: float = option(0.5, number(0.01, 0.99), "The share of the requests to fit on; the rest test.", _GROUP)
    metric: str = option("hit_rate", choice(*METRICS), f"What to improve: {', '.join(METRICS)}.", _GROUP)


def tune_policy(sweep: Sweep, settings: Settings, space: Space, options: SearchOptions, shows_progress: bool) -> Tuned:
    requests = len(sweep.runner.replay_input(settings).measured_trace)
    fit_requests = int(requests * options.fit_share)
    if not fit_requests:
        raise InputError(f"--fit-share {options.fit_share:g} leaves none of {requests} requests to fit on; raise it")
    trials = _search(sweep, settings.changed(limit=fit_requests), space, options, shows_progress)
    if failed := [trial for trial in trials if trial.value is None]:
        if len(failed) == len(trials):
            raise InputError(f"every trial failed. The first, {failed[0].policy}: {failed[0].error}")
        sweep.notes.append(warning(f"{len(failed)} trials failed. The first, {failed[0].policy}: {failed[0].error}"))
    best = max((trial for trial in trials if trial.value is not None), key=lambda one: one.merit(options.metric))

    # The first part is replayed too, so that the test meets a full cache, as a server's would be.
    tested = settings.changed(warmup=fit_requests / requests)
    labels = dict.fromkeys(filter(None, ["lru", space.default_label, best.policy]))
    study = run_study(sweep, resolve_all(tested.changed(policy=label) for label in labels))
    return Tuned(options.metric, fit_requests, trials, best, space.default_label, study)


def _search(
    sweep: Sweep, settings: Settings, space: Space, options: SearchOptions, shows_progress: bool
) -> list[Trial]:
    """Returns the distinct trials in their order. The defaults come first, so that they win a tie."""
    with warnings.catch_warnings(action="ignore"):  # in a notebook its own progress bar asks for ipywidgets
        import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=settings.seed % 2**32, n_startup_trials=_BATCH_TRIALS)
    search, tried = optuna.create_study(direction="maximize", sampler=sampler), dict[str, Trial]()
    first: dict[str, dict[str, object]] = {space.default_label: {}} if space.default_label else {}
    with ProgressMeter("Tuning", shows_progress) as meter:
        for done in range(0, options.trials, _BATCH_TRIALS):
            asked = [search.ask() for _ in range(min(_BATCH_TRIALS, options.trials - done))]
            drawn = list(map(space.draw, asked))
            batch = first | {space.label(values): values for values in drawn}
            tried |= _run(sweep, settings, {k: v for k, v in batch.items() if k not in tried}, options.metric)
            for one, values in zip(asked, drawn, strict=True):
                if (trial := tried[space.label(values)]).value is None:
                    search.tell(one, state=optuna.trial.TrialState.FAIL)
                else:
                    search.tell(one, trial.merit(options.metric))
            meter.update((done + len(asked)) / options.trials)
    return list(tried.values())


def _run(sweep: Sweep, settings: Settings, batch: dict[str, dict[str, object]], metric: str) -> dict[str, Trial]:
    trials, points = {label: Trial(label, values) for label, values in batch.items()}, {}
    for label in batch:
        try:
            points[label] = resolve(settings.changed(policy=label))
        except InputError as refusal:  # the policy refuses this combination
            trials[label] = dataclasses.replace(trials[label], error=str(refusal))
    for label, row in zip(points, run_points(sweep, list(points.values())), strict=True):
        value = row.flat().get(metric)
        error = row.error or (f"it has no {metric}; use --mode serving" if value is None else None)
        trials[label] = Trial(label, batch[label], None if error else value, error)
    return trials
