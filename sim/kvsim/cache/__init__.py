"""The caches: they do all the accounting of blocks, and no I/O."""
