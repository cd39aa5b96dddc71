"""From bytes to a Trace: sources, their records, and the collector that every format feeds."""
