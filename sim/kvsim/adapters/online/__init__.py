"""The simulator's pools, fed by a running server instead of a trace: block hashes in, victims out."""
