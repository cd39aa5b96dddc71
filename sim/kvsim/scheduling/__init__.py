"""The schedulers, which decide who gets tokens and blocks in each step. They have no clock of their own."""
