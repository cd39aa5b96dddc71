"""What the outputs about one simulation have in common."""

from kvsim.results.goals.goals import format_cost
from kvsim.results.goals.slo import read_slo
from kvsim.results.goals.verdicts import verdict_line
from kvsim.results.text.captions import Document, conventions
from kvsim.results.text.tables import format_capacity


def setup_lines(document: Document) -> list[str]:
    (result,) = document["results"]
    lines = [*conventions(document), f"Pool: {format_capacity(result['capacity_bytes'])}, under {result['policy']}"]
    if "slo" in document:
        lines.append(verdict_line(read_slo(document["slo"]), result))
    if "price" in document:
        lines.append(f"Cost: {format_cost(result['cost_per_hour'], is_money=True)}")
    return lines
