"""One point of a comparison, checked and ready to simulate."""

import re
from typing import NamedTuple

from kvsim.config.settings import Settings
from kvsim.costs.break_even import LoadVersusRecompute
from kvsim.deployment.deployment import Deployment
from kvsim.deployment.kv_copies import copying_notes
from kvsim.engines import engine_of
from kvsim.engines.disaggregation import disaggregation_objections
from kvsim_base.errors import InputError
from kvsim_base.notes import Note


class Groups(NamedTuple):
    """The two groups of a disaggregated fleet, each as a fleet of its own."""

    prefill: "Scenario"
    decode: "Scenario"


class Scenario(Deployment):
    """A deployment under an engine's rules. Making one raises InputError if the settings do not go together.

    If prefill and decode are apart, its memory is that of a decode replica, and its tiers are the prefill group's.
    """

    def __init__(self, settings: Settings) -> None:
        self.engine = engine_of(settings)
        if objections := [*disaggregation_objections(settings), *self.engine.objections(settings)]:
            raise InputError(objections[0])
        super().__init__(settings, self.engine.memory(settings))
        self.notes: list[Note] = [*settings.model.notes, *self.memory.notes, *copying_notes(settings)]
        self.groups = _groups(settings) if settings.prefill_replicas else None
        if self.groups:
            prefill = self.groups.prefill
            self.tiers = prefill.tiers
            if settings.local_prefill_tokens:  # requests that stay local upset the turns
                prefill.routes_in_turn = False
            self.routes_in_turn = prefill.routes_in_turn
            own = [note for note in prefill.notes if note not in self.notes]
            self.notes += [Note(_of_prefill_group(note.text), note.level) for note in own]

    def load_versus_recompute(self, tier_name: str) -> LoadVersusRecompute:
        return Deployment.load_versus_recompute(self.groups.prefill if self.groups else self, tier_name)


def _groups(settings: Settings) -> Groups:
    try:
        prefill = Scenario(settings.prefill_group())
    except InputError as error:
        raise InputError(_of_prefill_group(str(error))) from None
    decode = Scenario(settings.decode_group())
    if prefill.memory.block_size != decode.memory.block_size:
        raise InputError(
            f"{settings.model} has blocks of {prefill.memory.block_size:,} tokens in the prefill group "
            f"and of {decode.memory.block_size:,} in the decode group; leave out --prefill-tp"
        )
    return Groups(prefill, decode)


def _of_prefill_group(text: str) -> str:
    return "In the prefill group: " + re.sub(r"--(tp|dp)\b", r"--prefill-\1", text)
