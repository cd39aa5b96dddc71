"""Questions that take more simulations to answer."""
