from kvsim_policies.contract import Policy


class Lru(Policy):
    """Least recently released first, a sequence's tail before its head: vLLM's free queue.

    Source: vLLM's `FreeKVCacheBlockQueue`, and SGLang's `LRUStrategy`.
    """
