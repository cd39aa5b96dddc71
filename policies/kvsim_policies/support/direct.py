"""The pool as compiled helpers of the built-in policies see it, without a call through Python. Compiled."""

from kvsim_policies.run import Run


class DirectEvictor:
    """The base of the pool's own `Evictor`. Its members are no part of the contract, hence their underscores."""

    def _candidates(self) -> list[Run]:
        raise NotImplementedError

    def _changes(self) -> int:
        """A count that stays the same for as long as the candidates do."""
        raise NotImplementedError

    def _newcomers(self) -> list[Run] | None:
        """The candidates that have become such since `_forget_newcomers`, or None if that is not known."""
        raise NotImplementedError

    def _forget_newcomers(self) -> None:
        raise NotImplementedError

    def _evict(self, run: Run, lo: int, hi: int) -> None:
        raise NotImplementedError
