"""The study of `kvsim curve`."""

from kvsim.results.study import Study
from kvsim.results.text.captions import Document
from kvsim.results.text.command import Values


class CurveStudy(Study):
    """Adds the capacity that each policy needs for a `target`, a share of the ceiling."""

    command_name = "curve"
    replaced_by_load = "speedup", "target"
    target: float | None = None
    sizing: tuple[Document, ...] = ()

    def _findings(self) -> Document:
        return {"target": self.target, "sizing": list(self.sizing)}

    def _flags(self) -> Values:
        """Names the mode in any case, as a curve's default is another."""
        return super()._flags() | {"mode": self.values["mode"]} | ({"target": [self.target]} if self.target else {})
