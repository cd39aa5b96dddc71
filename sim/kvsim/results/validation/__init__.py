"""What a real server measured, beside its simulation: the figures, and their table, plots and report."""
