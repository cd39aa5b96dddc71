"""Keeps the tokens of a trace that was read from token ids or text."""

import array
import contextlib
import itertools
from typing import Any

import numpy as np

from kvsim_traces.lanes import NO_LANE
from kvsim_traces.prompts import Prompts, Tokens
from kvsim_traces.reading.format import AnyFormat
from kvsim_traces.reading.ledger import EXACT


def kept_prompts(format: AnyFormat) -> Prompts | None:
    """Returns the prompts of all rows, or None if the rows' ids are not tokens."""
    ledger, lanes = format.ledger, format.ledger.lanes
    if format.id_tokens != 1 or not lanes.ids:
        return None
    sizes = [len(ids) for ids in lanes.ids]
    tip, covered = np.array(ledger.tip, np.int64), np.array(ledger.covered, np.int64)
    # Ids that came with sizes cover more tokens than there are ids.
    lane_is_tokens = np.add(lanes.start, sizes) == covered[ledger.lane_row]
    is_tokens = (np.array(ledger.id_tokens) == EXACT) & (tip != NO_LANE) & lane_is_tokens[tip]
    is_tokens &= covered <= covered[ledger.lane_row][tip]
    if not is_tokens.any():
        return None
    unusual: dict[object, int] = {}
    offsets = [0, *itertools.accumulate(sizes)]
    tokens = np.empty(offsets[-1], np.int32)
    for offset, ids in zip(offsets, lanes.ids, strict=False):
        tokens[offset : offset + len(ids)] = _packed(ids, unusual)
    rows = np.arange(len(tip))
    of_lanes = offsets, lanes.parent, lanes.start, lanes.scope
    return Prompts(tokens, list(unusual), *of_lanes, format.wording, rows, tip, covered * is_tokens)


def _packed(ids: Any, unusual: dict[object, int]) -> Tokens | list[int]:
    """Numbers the ids that are no 31-bit integers from -1 down."""
    with contextlib.suppress(OverflowError, TypeError):
        tokens = np.frombuffer(array.array("I", ids), np.int32)
        if tokens[tokens.argmin()] >= 0:
            return tokens
    return [id if isinstance(id, int) and 0 <= id < 2**31 else ~unusual.setdefault(id, len(unusual)) for id in ids]
