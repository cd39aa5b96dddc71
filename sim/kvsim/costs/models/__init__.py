"""Reads a model's `config.json` into layers, each of which knows its own weights, cache and FLOPs."""
