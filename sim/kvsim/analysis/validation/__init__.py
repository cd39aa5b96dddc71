"""Replays what a real server did, says why the two may differ, and fits the host to it."""
