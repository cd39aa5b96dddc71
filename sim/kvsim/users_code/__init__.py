"""Runs the classes that users write, so that they neither affect one another nor fail unnoticed."""
