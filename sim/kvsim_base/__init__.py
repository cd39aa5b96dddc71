"""What all of kvsim builds on, and what knows nothing of caches: errors, notes, options, units and files."""
