"""One point of a comparison, checked and ready to simulate."""

from kvsim.config.settings import Settings
from kvsim.deployment.deployment import Deployment
from kvsim.deployment.kv_copies import copying_notes
from kvsim.engines import engine_of
from kvsim_base.errors import InputError
from kvsim_base.notes import Note


class Scenario(Deployment):
    """A deployment under an engine's rules. Making one raises InputError if the settings do not go together."""

    def __init__(self, settings: Settings) -> None:
        self.engine = engine_of(settings)
        for objection in self.engine.objections(settings):
            raise InputError(objection)
        super().__init__(settings, self.engine.memory(settings))
        self.notes = [*settings.model.notes, *self.memory.notes, *copying_notes(settings)]
        if settings.cpu_shared and self.tiers and settings.fleet_size > 1 and settings.mode == "serving":
            self.notes.append(Note("A shared tier is reached over each replica's PCIe link; no network is modelled."))
