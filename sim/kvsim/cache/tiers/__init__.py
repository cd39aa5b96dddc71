"""Caches below the GPU's, and the copies that move blocks between them."""
