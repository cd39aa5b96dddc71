"""What things cost: a model's bytes and FLOPs, and a GPU's time."""
