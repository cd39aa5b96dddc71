"""Which rows go by hints or know the future, and what a user should be told of that."""

from collections.abc import Collection, Sequence

from kvsim.config import conditions as when
from kvsim.config.plugins import Plugin
from kvsim.config.settings import Settings
from kvsim_base.notes import Note, warning
from kvsim_policies.contract import OfflinePolicy, Policy, hook
from kvsim_traces.attributes import HINTS
from kvsim_traces.trace import Trace

_READERS = "resume-time reads resume_in_s and is_last_turn, and retention reads retention_priority and retention_s"


def derived_hints(settings: Settings) -> str | None:
    """Names the hints from the future that may have changed a row's result. Such a row is no online result."""
    return str(settings.hints) if settings.hints and _may_read(settings, settings.hints.attributes) else None


def knows_the_future(settings: Settings) -> bool:
    """Tells whether no server could run this, as a policy of some tier or its hints know the requests to come."""
    is_offline = any(isinstance(plugin.prototype, OfflinePolicy) for plugin in _policies(settings))
    return is_offline or derived_hints(settings) is not None


def hint_warnings(trace: Trace, grid: Sequence[Settings]) -> list[Note]:
    """Warns of hints that nothing reads, and of readers that get none, anywhere in a grid."""
    own = [name for name in HINTS if name in trace.attributes]
    is_read: dict[str, bool] = {}
    is_fed: dict[tuple[str, tuple[str, ...]], bool] = {}
    for settings in grid:
        given = settings.hints.attributes if settings.hints else own
        if given:
            source = f"--hints {settings.hints}" if settings.hints else f"the trace's hints ({', '.join(own)})"
            is_read[source] = is_read.get(source, False) or _may_read(settings, given)
        for reader in _readers(settings):
            is_fed[reader] = is_fed.get(reader, False) or not set(reader[1]).isdisjoint(given)
    unread = [f"no policy here reads {source}; {_READERS}." for source, read in is_read.items() if not read]
    unfed = [
        f"{name} goes by {' or '.join(wanted)}, which no request has. Name the trace's field with "
        f"--columns {wanted[0]}=NAME, or derive hints with --hints."
        for (name, wanted), fed in is_fed.items()
        if not fed
    ]
    notes = list(map(warning, unread + unfed))
    if own and any(settings.hints for settings in grid):
        notes.append(Note(f"--hints replaces the trace's own hints ({', '.join(own)})."))
    return notes


def _policies(settings: Settings) -> list[Plugin[Policy]]:
    return [settings.policy, settings.cpu_policy] if when.LOWER_TIER.holds(settings) else [settings.policy]


def _readers(settings: Settings) -> list[tuple[str, tuple[str, ...]]]:
    """The parts that say which hints they go by, with those hints."""
    declared = [(plugin.label, plugin.prototype.reads_hints) for plugin in _policies(settings)]
    if settings.prefetches:
        declared.append(("--prefetch-s", ("resume_in_s",)))
    return [(name, tuple(wanted)) for name, wanted in declared if wanted]


def _may_read(settings: Settings, hints: Collection[str]) -> bool:
    """Code that is shown requests, and does not say what it reads of them, may read any hint."""
    is_open = any(
        policy.reads_hints is None and any(hook(policy, name) for name in ("on_arrival", "on_admit", "on_release"))
        for policy in (plugin.prototype for plugin in _policies(settings))
    )
    is_open = is_open or settings.router.is_users or settings.scheduling_policy.is_users
    return is_open or any(name in hints for _, wanted in _readers(settings) for name in wanted)
