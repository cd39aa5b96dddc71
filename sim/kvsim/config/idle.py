"""Warns of settings that were given and can have no effect."""

from collections.abc import Collection

from kvsim.config.settings import SETTINGS, Settings
from kvsim_base.notes import Note, warning


def idle_warnings(given: Collection[str], points: list[Settings]) -> list[Note]:
    """Words a warning for each given setting that acts at no point of a grid."""
    notes = []
    for setting in (setting for name, setting in SETTINGS.items() if name in given):
        if unmet := min(map(setting.unmet, points), key=len):
            needs = " and ".join(condition.wording for condition in unmet)
            notes.append(warning(f"{setting.flag} has no effect here. It needs {needs}."))
    return notes
