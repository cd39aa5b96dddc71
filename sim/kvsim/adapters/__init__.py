"""Runs a policy inside a real engine. Only the modules that an engine loads by name import that engine."""
