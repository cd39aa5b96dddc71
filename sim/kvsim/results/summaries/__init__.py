"""What the commands that simulate nothing show: a trace, a model, and where loading beats recomputing."""
