"""Tells whoever pays which setup to buy, why a cheaper one will not do, and what a dearer one would bring."""

from kvsim.results.cheapest import LATENCIES, SLOWDOWN, Choice, choices, demand_of
from kvsim.results.differences import MATTERS_POINTS, is_lru
from kvsim.results.goals.figures import format_metric, metric_title
from kvsim.results.goals.goals import format_cost
from kvsim.results.goals.slo import Target
from kvsim.results.plan_study import PlanStudy
from kvsim.results.study import Study, distinct
from kvsim.results.text.planning import plan_lines
from kvsim.simulation.result import Result


def buying_advice(study: Study) -> list[str]:
    """Returns sentences, of which the first is the headline. There are none if there is nothing to choose."""
    if isinstance(study, PlanStudy):
        return plan_lines(study.document())
    found = choices(study)
    if not found:
        return []
    if len(found) == 1:
        return [_verdict(found[0]), *_reasons(found[0]), *_definition(found[0])]
    headline = f"The cheapest setup that {_sufficing(study)} is given for each of {len(found)} workloads."
    return [headline, *map(_verdict, found), *_definition(found[0])]


def _sufficing(study: Study) -> str:
    return "meets the targets" if study.goals.slo else "suffices"


def _verdict(choice: Choice) -> str:
    study, best = choice.study, choice.cheapest
    if best is None:
        demand = demand_of(study, next(iter(choice.rows)))
        verdict = f"No setup tried {_sufficing(study)}" if choice.steady else "Every setup tried is overloaded"
        return f"{verdict}{demand and f' at {demand}'}."
    price = f"costs {_cost(choice, best)}, on " if study.goals.price else "takes "
    gpus = format_cost(best.settings.gpu_count, is_money=False)
    return f"The cheapest setup that {_sufficing(study)} {price}{gpus}: {_described(study, best)}."


def _reasons(choice: Choice) -> list[str]:
    best = choice.cheapest
    if best is None:
        search = "`kvsim plan --slo` searches further."
        nearest = choice.best_of(list(choice.rows))
        return (
            [f"The nearest, {_priced(choice, nearest)}, {_fault(choice, nearest)}.", search]
            if choice.steady
            else [search]
        )
    return [
        f"It has {_figures(choice, best)}.",
        *_cheaper(choice, best),
        *_dearer(choice, best),
        *_saving(choice, best),
    ]


def _cheaper(choice: Choice, best: Result) -> list[str]:
    costs = [cost for cost in map(choice.cost, choice.rows) if cost < choice.cost(best)]
    if not costs:
        can_shrink = best.settings.replicas > 1
        return ["Fewer replicas may do too: `kvsim plan --slo` searches for them."] if can_shrink else []
    rival = _best_at(choice, max(costs))
    return [f"The next cheaper, {_priced(choice, rival)}, {_fault(choice, rival)}."]


def _dearer(choice: Choice, best: Result) -> list[str]:
    costs = [cost for cost in map(choice.cost, choice.steady) if cost > choice.cost(best)]
    if not costs:
        return []
    rival = _best_at(choice, min(costs))
    return [f"The next dearer, {_priced(choice, rival)}, has {_figures(choice, rival)}."]


def _saving(choice: Choice, best: Result) -> list[str]:
    """Says what the chosen policy is worth, where LRU would need more."""
    under_lru = list(filter(is_lru, choice.rows))
    if is_lru(best) or not under_lru:
        return []
    if (lru := choice.cheapest_of(under_lru)) is None:
        return [f"Under LRU, no setup tried {_sufficing(choice.study)}."]
    saved = choice.cost(lru) - choice.cost(best)
    saving = f"{best.settings.policy.label} saves {choice.study.goals.format_cost(saved)}"
    return [f"Of the setups tried, LRU needs {_cost(choice, lru)}, so {saving}."] if saved else []


def _definition(choice: Choice) -> list[str]:
    if choice.study.goals.slo:
        return [f"The targets are {_listed([_limit(target) for target in choice.limits.targets])}."]
    if not choice.steady:
        return []
    times = [metric_title(target.metric) for target in choice.limits.targets if target.time]
    near = (
        f"keeps up, with {_listed(times)} at most {SLOWDOWN} times those of the fastest setup"
        if times
        else f"hits within {MATTERS_POINTS} points of the best setup"
    )
    return [f"Without targets (--slo), a setup suffices if it serves every request and {near}."]


def _best_at(choice: Choice, cost: float) -> Result:
    return choice.best_of([result for result in choice.rows if choice.cost(result) == cost])


def _fault(choice: Choice, result: Result) -> str:
    if result not in choice.steady:
        return "is overloaded"
    row = choice.rows[result]
    return "has " + _listed(
        [
            f"{_figure(target.metric, row.get(target.metric))} "
            f"({'under' if target.is_floor else 'over'} the limit of {format_metric(target.metric, target.limit)})"
            for target in choice.limits.missed(row)
        ]
    )


def _figures(choice: Choice, result: Result) -> str:
    row, slo = choice.rows[result], choice.study.goals.slo
    metrics = distinct([*(target.metric for target in (slo.targets if slo else ())), *LATENCIES, "hit_rate"])
    return _listed([_figure(metric, row[metric]) for metric in metrics if row.get(metric) is not None])


def _figure(metric: str, value: float | None) -> str:
    return f"no {metric_title(metric)}" if value is None else f"{metric_title(metric)} {format_metric(metric, value)}"


def _limit(target: Target) -> str:
    bound = "at least" if target.is_floor else "at most"
    return f"{metric_title(target.metric)} {bound} {format_metric(target.metric, target.limit)}"


def _cost(choice: Choice, result: Result) -> str:
    return choice.study.goals.format_cost(choice.cost(result))


def _priced(choice: Choice, result: Result) -> str:
    return f"at {_cost(choice, result)} ({_described(choice.study, result)})"


def _described(study: Study, result: Result) -> str:
    count = result.settings.replicas
    replicas = f"{count} replica{'s' * (count > 1)}" if "replicas" in study.varied else ""
    setup = list(filter(None, [replicas, study.setup(result, "replicas")]))
    policy = [f"policy {result.settings.policy.label}"] if len(study.values["policy"]) > 1 or not setup else []
    return ", ".join(setup + policy)


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
