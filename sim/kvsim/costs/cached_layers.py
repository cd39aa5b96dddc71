"""What a model's layers keep of a sequence, which is all that the cache needs to know of them."""

from typing import Literal

import msgspec

CacheKind = Literal["full", "window", "chunked", "state"]


class CachedLayers(msgspec.Struct, frozen=True):
    """Layers that keep the same part of a sequence. Sizes are of one such layer, on all GPUs of a replica together."""

    kind: CacheKind
    count: int
    bytes_per_token: float = 0
    """The mean, if the layers differ. It is 0 for recurrent layers."""
    span_tokens: int = 0
    """The length of a sliding window, or of a chunk."""
    state_bytes: int = 0
    block_multiple: int = 1
    """The kernels of these layers need a block size that is a multiple of this."""
