"""The experiment of a command that looks closely at one simulation."""

from collections.abc import Mapping
from typing import ClassVar

from kvsim.analysis.load import at_its_load
from kvsim.api.comparing import COMPARE_OPTIONS
from kvsim.api.experiment import Experiment
from kvsim.sweep import SWEEP_OPTIONS, plugin_warnings
from kvsim_base.errors import InputError, unknown
from kvsim_base.notes import Note
from kvsim_traces.trace import Trace

SINGLE_RUN_OPTIONS = {
    name: one for name, one in COMPARE_OPTIONS.items() if name == "progress" or name not in SWEEP_OPTIONS
}


class SingleRun(Experiment):
    """Takes the options of `compare`, with one value for each setting."""

    defaults: ClassVar[dict[str, object]] = {"policy": "lru"}

    def __init__(self, trace: object, options: Mapping[str, object], what: str) -> None:
        for name in options:
            if name not in SINGLE_RUN_OPTIONS:
                raise unknown("setting", name, SINGLE_RUN_OPTIONS)
        super().__init__(trace, options)
        if len(self._grid) > 1:
            raise InputError(f"{what} is of one server; give each setting one value")
        (self.settings,) = self._grid
        self.shows_progress = self._running.progress

    def load(self) -> tuple[Trace, list[Note]]:
        """Gets the trace, and the notes that the user is due so far."""
        sweep = self._sweep()
        self.settings = at_its_load(sweep, self.settings)
        return sweep.runner.trace, sweep.notes + plugin_warnings([self.settings])
