"""Request traces: the model, its readers and seeded workloads. Users import these through `kvsim`."""
