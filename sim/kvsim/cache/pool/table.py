"""The blocks that one sequence holds in one pool. Compiled."""

from mypy_extensions import mypyc_attr

from kvsim_policies.run import Run
from kvsim_traces.blocks import Lane


@mypyc_attr(acyclic=True, free_list_len=1)
class BlockTable:
    """Pinned runs from `lo` up to `cached`, which others can find, and then blocks up to `end`, which they cannot."""

    def __init__(self, request: int, path: list[Lane], prompt_tokens: int, lo: int = 0) -> None:
        self.request = request
        self.path = path
        self.prompt_tokens = prompt_tokens
        self.output_tokens = 0  # set before a release, for the policy
        self.runs: list[Run] = []
        self.lo = lo
        self.cached = lo
        self.end = lo
        self.idle_hits = 0  # of the blocks that its latest lookup found, those that nobody pins
