"""The errors of a fleet. They stand apart because compiled code cannot define exceptions of this kind."""


class RouterError(RuntimeError):
    """A router broke the contract."""
