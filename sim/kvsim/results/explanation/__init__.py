"""Why prompt tokens missed the cache, as data and as text."""
