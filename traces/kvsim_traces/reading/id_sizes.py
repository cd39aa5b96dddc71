"""How many tokens an id stands for. The counts of ids beside the lengths are the only evidence, so all are checked."""

import numpy as np

from kvsim_traces.columns import Column, column_of
from kvsim_traces.reading.collector import Collector, Mask
from kvsim_traces.reading.ledger import EXACT, MISSING, UNSTATED

_POWERS_OF_TWO = [2**power for power in range(15)]


def id_sizes(collector: Collector, prompt_tokens: Column, id_count: Column) -> Column:
    """Returns the tokens that an id stands for in each row. A partial last block has an id in all rows or in none."""
    stated = column_of(collector.ledger.id_tokens)
    counted = (stated != EXACT) & (id_count != MISSING) & collector.kept
    if not counted.any():
        return np.ones(len(stated), np.int64)

    def sizes_with(size: int, everywhere: bool) -> Column:
        return np.where(stated == EXACT, 1, np.where((stated == UNSTATED) | everywhere, size, stated))

    def misfits(sizes: Column) -> Mask:
        up, down = (counted & (id_count != (prompt_tokens + more) // sizes) for more in (sizes - 1, 0))
        return np.asarray(up if up.sum() <= down.sum() else down)

    given = collector.options.trace_block_size
    sizes = sizes_with(given or collector.format.id_tokens or 512, bool(given))
    wrong = misfits(sizes)
    if not wrong.any():
        return sizes

    least = int(np.max(-(-prompt_tokens[counted] // np.maximum(id_count[counted], 1))))
    # Of sizes that fit equally well, the largest gives every token an id.
    best = min([*_POWERS_OF_TWO[::-1], least], key=lambda size: misfits(sizes_with(size, True)).sum())
    best_wrong = misfits(sizes_with(best, True))
    fits_better = best_wrong.sum() < wrong.sum() and 2 * best_wrong.sum() < counted.sum()
    if fits_better and not given and best in _POWERS_OF_TWO and (stated[counted] == UNSTATED).all():
        collector.format.assumptions.append(f"An id stands for {best} tokens, by the lengths (--trace-block-size).")
        sizes, wrong, fits_better = sizes_with(best, True), best_wrong, False

    def cause(row: int) -> str:
        return f"{id_count[row]:,} ids do not fit {prompt_tokens[row]:,} tokens at {sizes[row]} tokens an id"

    first = int(wrong.argmax())
    if fits_better:
        raise collector.error(first, f"{cause(first)}; the id counts fit {best}, so pass --trace-block-size {best}")
    if 2 * wrong.sum() > counted.sum() and not collector.options.skip_bad_rows:
        raise collector.error(first, f"{cause(first)}, and no one size fits the rows; give each block of tokens an id")
    collector.reject(wrong, cause)
    return sizes
