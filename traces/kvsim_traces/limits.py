"""Limits on what a trace may say, well above real use, so that a wrong number is refused and not simulated."""

MAX_REQUEST_TOKENS = 20_000_000  # of a prompt, and of an answer
MAX_SPAN_S = 10 * 365 * 86400
