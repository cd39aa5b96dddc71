"""Stores traces: as Parquet, which kvsim reads fastest, and as Mooncake JSON lines for other tools."""
