"""What every cache offers. Compiled."""

from typing import Final

from kvsim_traces.blocks import Lane, Request

UNSERVABLE: Final = -1


class PrefixCache:
    """One replica's KV memory, as the sequential mode, a router and the results see it.

    A scheduler also uses the finer steps of the cache that its engine pairs it with.
    """

    def serve(self, request: Request) -> int:
        """Runs one request from start to end. Returns its hit tokens, or UNSERVABLE if it can never fit."""
        raise NotImplementedError

    def serve_all(self, requests: list[Request]) -> list[int]:
        return [self.serve(request) for request in requests]

    def cached_tokens(self, request: Request, path: list[Lane]) -> int:
        """What a request with these lanes would hit now, in any tier. Asking does not count as a use of the blocks."""
        raise NotImplementedError

    def used_blocks(self) -> int:
        """The blocks that running requests hold."""
        raise NotImplementedError

    def idle_blocks(self) -> int:
        """The blocks that are cached, and that no request holds."""
        raise NotImplementedError

    def totals(self) -> dict[str, float]:
        """Results that only this kind of cache has, such as `evicted_blocks`, by their keys. A fleet adds them up."""
        return {}

    def check(self) -> None:
        """Raises AssertionError unless all blocks are accounted for. Call it when no request is running."""
        raise NotImplementedError
