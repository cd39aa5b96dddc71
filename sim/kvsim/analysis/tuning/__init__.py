"""Searches the options of a policy."""
