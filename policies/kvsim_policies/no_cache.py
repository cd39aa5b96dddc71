from kvsim_policies.contract import Policy


class NoCache(Policy):
    """No prefix caching: every prompt is computed whole."""

    caches = False
