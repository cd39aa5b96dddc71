"""Token eviction as a library: real attention scores in, the blocks to drop out. See docs/guides/token-eviction.md."""

from kvsim_policies.token_eviction.evictor import TokenEvictor
from kvsim_policies.token_eviction.rotation import rotate_keys

__all__ = ["TokenEvictor", "rotate_keys"]
