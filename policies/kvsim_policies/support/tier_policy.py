"""What vLLM's CPU tier tells its own policies, beyond the contract that all caches share."""

from kvsim_policies.contract import Policy
from kvsim_policies.run import Run
from kvsim_policies.support.spans import Span


class TierPolicy(Policy):
    """A policy that follows each request through vLLM's CPU tier. Other caches never call these methods.

    That tier leaves the order wholly to it: every idle run is a candidate, and of equal ranks the deeper goes first.
    A request is named by its index, and every run that is passed here is pinned.
    """

    is_in_tier = False
    """The tier sets this before the first request."""

    def on_missing(self, request: int, spans: list[Span]) -> None:
        """A request offers chunks that the tier lacks, head first. It reports each chunk once."""

    def on_note(self, request: int, runs: list[Run]) -> None:
        """A request loads or offers these runs for the first time."""

    def on_insert(self, request: int, runs: list[Run]) -> None:
        """A request has stored these runs, and `on_store` has been called for each."""

    def on_finish(self, request: int, inserted: list[Run], reused: list[Run]) -> None:
        """A request has finished. A run that it reused, lost and stored again is in both lists."""
