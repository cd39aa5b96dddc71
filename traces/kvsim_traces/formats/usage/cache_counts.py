"""How Anthropic counts a prompt, which plain tables may do too."""

SUMS_THREE_COUNTS = "A prompt is input_tokens + cache_creation_input_tokens + cache_read_input_tokens."
CACHE_WRITE_NAMES = [
    "cache_creation_input_tokens",
    "cache_creation_tokens",
    "cache_write_input_tokens",
    "cache_write_tokens",
]
