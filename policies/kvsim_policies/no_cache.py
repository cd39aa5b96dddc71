from kvsim_policies.contract import Policy


class NoCache(Policy):
    """No prefix caching: every prompt is computed whole.

    Source: a baseline, like an engine with prefix caching turned off.
    """

    caches = False
