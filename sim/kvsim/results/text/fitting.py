"""The words around a comparison that was repeated on a fleet that fits."""

from kvsim.results.text.captions import Document


def fitting_label(fitting: Document) -> str:
    """`fitting` is the document of the repeated comparison."""
    replicas = fitting["config"]["replicas"]
    return (
        f"Not the setup asked for, which is overloaded: the same comparison on {replicas} replicas, the fewest that "
        f"carry this trace with room to spare (--replicas {replicas})."
    )
