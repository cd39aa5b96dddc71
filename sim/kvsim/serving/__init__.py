"""Serving: the scheduler and a replica's steps, which know no SimPy, and the SimPy world around them."""
