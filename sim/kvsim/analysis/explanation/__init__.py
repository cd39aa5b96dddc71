"""Works out why prompt tokens missed the cache."""
