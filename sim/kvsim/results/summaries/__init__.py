"""What the commands that replay nothing show: a trace, a model, kernel timings and the break-even."""
