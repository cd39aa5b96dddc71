"""A file for each trace format."""
