"""What follows from the settings: memory, costs, and the parts that an engine is built from."""
