"""One simulation, from its settings to its metrics."""
