"""Real kernels, each usable on its own, and the calibration that times them. Needs the extra `gpu`."""

from kvsim_base.errors import require

require("torch", "gpu", "kvsim's kernels")

from kvsim.kernels.mask import MaskLists, mask_to_host, mask_to_lists, pack_mask  # noqa: E402
from kvsim.kernels.slots import slots_gpu, slots_numpy, slots_torch  # noqa: E402
from kvsim.kernels.swap import KvCache, block_pairs, swap, swap_per_page  # noqa: E402

__all__ = [
    "KvCache",
    "MaskLists",
    "block_pairs",
    "mask_to_host",
    "mask_to_lists",
    "pack_mask",
    "slots_gpu",
    "slots_numpy",
    "slots_torch",
    "swap",
    "swap_per_page",
]
