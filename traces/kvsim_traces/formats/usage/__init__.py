"""The logs that hold only counts of tokens. Their sharing is derived from the order of each conversation's calls."""
