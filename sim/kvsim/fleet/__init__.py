"""Replicas in time, the routers in front of them, and the SimPy world that they live in."""
