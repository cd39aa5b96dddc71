"""Data structures that the built-in policies share. The compiled ones hold the per-block arithmetic."""
