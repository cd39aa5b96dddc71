"""Many copies in one call to the CUDA driver (12.8 or later), which torch does not expose."""

import ctypes
import functools
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

_IN_STREAM_ORDER = 1
# The driver refuses the default stream here. The thread's own waits for that one, and is waited for by it.
_PER_THREAD_STREAM = 2


@functools.cache
def _driver_call() -> Any:
    try:
        call = ctypes.CDLL("libcuda.so.1").cuMemcpyBatchAsync
    except (OSError, AttributeError):
        return None
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    call.argtypes = [pointer, pointer, pointer, size, pointer, pointer, size, pointer, pointer]
    return call


def copy_batch(sources: NDArray[np.int64], targets: NDArray[np.int64], size: int, gpu: torch.device) -> bool:
    """Queues a copy of `size` bytes for each pair of addresses. False if the driver cannot."""
    call = _driver_call()
    if call is None:
        return False
    sizes = np.full(len(sources), size)
    attributes = (ctypes.c_int * 6)(_IN_STREAM_ORDER)  # a CUmemcpyAttributes with no location hints
    first, failed = ctypes.byref(ctypes.c_size_t()), ctypes.byref(ctypes.c_size_t())
    copies = targets.ctypes.data, sources.ctypes.data, sizes.ctypes.data, len(sizes)
    with torch.cuda.device(gpu):
        stream = torch.cuda.current_stream().cuda_stream or _PER_THREAD_STREAM
        return not call(*copies, attributes, first, 1, failed, stream)
