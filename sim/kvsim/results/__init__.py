"""From outcomes to what users read: metrics, tables and files."""
