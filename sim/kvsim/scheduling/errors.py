"""The errors of scheduling. They stand apart because compiled code cannot define exceptions of this kind."""


class QueueOrderError(RuntimeError):
    """A queue order broke the contract."""
