"""Lets long loops in compiled code hear Ctrl-C."""


def heed_ctrl_c() -> None:
    """Raises KeyboardInterrupt if Ctrl-C was pressed.

    Python handles signals whenever it enters an interpreted function, so this one stays uncompiled and needs no body.
    """
