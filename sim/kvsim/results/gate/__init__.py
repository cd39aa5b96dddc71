"""Baselines, and what `kvsim check` finds when it runs one again."""
