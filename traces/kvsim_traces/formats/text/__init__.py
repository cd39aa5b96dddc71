"""The formats whose prompts are text. Each finds the body, the time and the usage in its log."""
