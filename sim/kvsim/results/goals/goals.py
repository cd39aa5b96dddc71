"""What a user wants of a deployment and pays for it. Neither changes a simulation; both add keys to its row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kvsim.config.settings import Settings
from kvsim.results.goals.figures import TIME, implied_figures
from kvsim.results.goals.prices import Prices, read_prices, tier_gib
from kvsim.results.goals.slo import OF_THE_TARGETS, Slo, read_slo
from kvsim.simulation.metrics import first_counted
from kvsim.simulation.result import Result
from kvsim.simulation.scenario import Scenario
from kvsim.simulation.times import Times, request_times
from kvsim_base.errors import InputError
from kvsim_base.notes import Note, warning
from kvsim_base.options import option, options_of
from kvsim_traces.trace import Trace

_GROUP = "Targets and prices"


@dataclass(frozen=True)
class Goals:
    slo: Slo | None = option(None, read_slo, "Targets to meet, as in ttft_p99_ms=2000,tpot_mean_ms=50.", _GROUP)
    price: Prices | None = option(None, read_prices, "Prices an hour, as in h100=2.5,cpu_gib=0.005.", _GROUP)

    def check(self, grid: Sequence[Settings]) -> None:
        """Refuses goals that these simulations could not be held to."""
        timed = [target.metric for target in (self.slo.targets if self.slo else ()) if TIME.fullmatch(target.metric)]
        if timed and all(settings.mode == "sequential" for settings in grid):
            raise InputError(f"--slo {timed[0]} is a time, and sequential mode has none; pass --mode serving")
        if self.slo and not self.price and any(target.metric == "cost_per_hour" for target in self.slo.targets):
            raise InputError("--slo cost_per_hour needs prices; give --price, as in --price h100=2.5")
        if self.price:
            for gpu in {settings.gpu for settings in grid}:
                self.price.of_gpu(gpu)

    def cost(self, scenario: Scenario) -> float:
        """Money an hour, or without prices the count of GPUs."""
        return self.price.cost_per_hour(scenario) if self.price else scenario.settings.gpu_count

    def rank(self, scenario: Scenario) -> tuple[float, int, float]:
        """Orders deployments from the cheapest. At one cost, that with less hardware comes first."""
        return self.cost(scenario), scenario.settings.gpu_count, sum(tier_gib(scenario).values())

    def format_cost(self, cost: float) -> str:
        return format_cost(cost, is_money=self.price is not None)

    def plain(self) -> dict[str, str]:
        """Returns those that were given, as text that reads back."""
        return {name: str(value) for name, value in vars(self).items() if value is not None}

    def costs(self, scenario: Scenario) -> dict[str, float]:
        money = {"cost_per_hour": self.price.cost_per_hour(scenario)} if self.price else {}
        return {"gpus": scenario.settings.gpu_count} | money

    def fits_budget(self, scenario: Scenario) -> bool:
        """Tells whether it meets the targets on its cost, which need no simulation."""
        costs, targets = self.costs(scenario), self.slo.targets if self.slo else ()
        return all(target.is_met_by(costs[target.metric]) for target in targets if target.metric in costs)

    def row(self, trace: Trace, result: Result) -> dict[str, Any]:
        """Returns a result's figures, with its cost and its standing against the targets."""
        row = result.flat() | (self.costs(result.scenario) if self.slo or self.price else {})
        if self.slo and result.error is None:
            row |= implied_figures(row, [target.metric for target in self.slo.targets])
            row |= self.slo.judge(row, counted_times(trace, result))
        return row

    def notes(self, results: Sequence[Result], rows: Sequence[dict[str, Any]]) -> list[Note]:
        notes = []
        if self.price:
            for item in dict.fromkeys(item for result in results for item in self.price.unpriced(result.scenario)):
                notes.append(warning(f"--price has no {item}, so that memory counts as free."))
        for target in self.slo.targets if self.slo and results else ():
            if all(row.get(target.metric) is None for row in rows):
                notes.append(warning(f"no row has a {target.metric}, so none meets that target."))
        if self.slo and results and not any(target.time for target in self.slo.targets):
            for metric in (target.metric for target in self.slo.targets if target.metric in OF_THE_TARGETS):
                text = f"{metric} counts every served request, as no target limits a time; add one to --slo."
                notes.append(warning(text))
        return notes


GOAL_OPTIONS = options_of(Goals)
NO_GOALS = Goals()


def format_cost(cost: float, is_money: bool) -> str:
    return f"{cost:,.2f} an hour" if is_money else f"{cost:,.0f} GPU{'' if cost == 1 else 's'}"


def counted_times(trace: Trace, result: Result) -> Times | None:
    """The times of the requests after the warm-up. Sequential mode has none."""
    if result.measured.serving is None:
        return None
    first = first_counted(len(result.requests["hit_tokens"]), result.settings.warmup)
    return {name: ms[first:] for name, ms in request_times(result.requests, trace.output_tokens).items()}
