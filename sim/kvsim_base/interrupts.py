"""Lets long loops in compiled code hear Ctrl-C."""


def heed_ctrl_c() -> None:
    """Python handles signals on entering an interpreted function, so this one stays uncompiled and needs no body."""
