"""Finds breaks: places where prompts part, although long stretches after them are equal again.

`anchors` tells which earlier requests hold a request's new tokens. `mending` rewrites each prompt to agree with those,
by the differences that `differences` finds. `causes` groups these edits, and `recovery` counts what each group costs.
"""

from kvsim_traces.breaks.excerpts import Excerpt, excerpt, field_of
from kvsim_traces.breaks.finder import Break, find_breaks

__all__ = ["Break", "Excerpt", "excerpt", "field_of", "find_breaks"]
