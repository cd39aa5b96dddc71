"""What a user asks for: the settings, and the classes and paths that they name."""
