"""Which blocks of each layer group a request will need, for an offline policy."""

import numpy as np

from kvsim.deployment.layout import GroupPlan
from kvsim_policies.support.future import Needs
from kvsim_traces.trace import Column


def group_needs(plan: GroupPlan, block_size: int, resume_tokens: Column) -> Needs:
    """A request is expected to resume where it does in an unlimited cache, and needs no block beyond that."""
    if plan.kind == "window":
        first_token = resume_tokens - plan.span_tokens + 1
    elif plan.kind == "chunked":
        first_token = resume_tokens - resume_tokens % plan.span_tokens
    elif plan.kind == "state":
        first_token = resume_tokens - 1
    else:
        first_token = np.zeros_like(resume_tokens)
    return Needs((np.maximum(first_token, 0) // block_size).tolist(), (resume_tokens // block_size).tolist())
