"""Finds the cheapest deployment that meets a user's targets."""
