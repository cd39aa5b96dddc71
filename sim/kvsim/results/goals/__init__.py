"""A user's targets and prices, and how a row stands against them."""
