"""Copies pages between GPU memory and pinned host memory, which a kernel can address directly."""

import triton
import triton.language as tl
from torch import Tensor

TILE_BYTES = 32768
WARPS = 16
PROGRAMS = 16  # a few are enough to fill the link, and leave the rest of the GPU to the model


@triton.jit(do_not_specialize=["slabs", "tiles"])
def _copy(
    sources: tl.tensor,
    targets: tl.tensor,
    pairs: tl.tensor,
    slabs: int,
    tiles: int,
    PAGE_WORDS: tl.constexpr,
    TILE_WORDS: tl.constexpr,
) -> None:
    tiles_a_page: tl.constexpr = (PAGE_WORDS + TILE_WORDS - 1) // TILE_WORDS
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        page = tile // tiles_a_page
        pair, slab = page // slabs, page % slabs
        source = tl.load(sources + slab) + tl.load(pairs + 2 * pair) * (PAGE_WORDS * 4)
        target = tl.load(targets + slab) + tl.load(pairs + 2 * pair + 1) * (PAGE_WORDS * 4)
        # Told that the addresses are aligned, the compiler moves 16 bytes a thread.
        source_words = tl.multiple_of(source.to(tl.pointer_type(tl.int32)), 16)
        target_words = tl.multiple_of(target.to(tl.pointer_type(tl.int32)), 16)
        words = tile % tiles_a_page * TILE_WORDS + tl.arange(0, TILE_WORDS)
        inside = words < PAGE_WORDS
        tl.store(target_words + words, tl.load(source_words + words, inside), inside)


def copy_pages(source_addresses: Tensor, target_addresses: Tensor, pairs: Tensor, page_bytes: int) -> None:
    slabs = source_addresses.shape[0]
    tiles = pairs.shape[0] * slabs * -(-page_bytes // TILE_BYTES)
    arguments = source_addresses, target_addresses, pairs, slabs, tiles, page_bytes // 4, TILE_BYTES // 4
    _copy[(min(tiles, PROGRAMS),)](*arguments, num_warps=WARPS)
