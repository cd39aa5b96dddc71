"""What the outputs about one simulation have in common."""

from kvsim.results.captions import Document, conventions
from kvsim.results.tables import format_capacity


def setup_lines(document: Document) -> list[str]:
    (result,) = document["results"]
    return [*conventions(document), f"Pool: {format_capacity(result['capacity_bytes'])}, under {result['policy']}"]
