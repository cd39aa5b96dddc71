"""The study of `kvsim plan`."""

from kvsim.results.study import Study
from kvsim.results.text.captions import Document
from kvsim.results.text.command import Values
from kvsim.simulation.overload import overloaded
from kvsim.simulation.result import Result
from kvsim_base.notes import Note


class PlanStudy(Study):
    """Its rows are no whole grid, but the deployments worth showing. `plan` holds the document's further keys."""

    command_name = "plan"
    plan: Document
    chosen: Result | None

    def _findings(self) -> Document:
        return self.plan

    def _flags(self) -> Values:
        flags: Values = {"policy": self.values["policy"]} | self.plan["searched"]
        if flags["replicas"] == list(range(1, len(flags["replicas"]) + 1)):
            flags["max_replicas"] = flags.pop("replicas")[-1:]
        return flags

    def _on_overload(self) -> list[Note]:
        """A plan shows fleets that are too small on purpose, so only its choice matters."""
        if not (self.chosen and self.chosen.is_overloaded):
            return []
        return [overloaded("the best fleet is", "Set a target on ttft_p99_ms that rules this out.")]
