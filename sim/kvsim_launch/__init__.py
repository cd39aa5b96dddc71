"""The `kvsim` command's entry. It stands outside the package because it must act before NumPy is imported."""

import gc
import os


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # sweeps use the cores; idle BLAS threads would spin on them
    # The cycle collector need not scan modules as they load, or anything at exit. That is a tenth of a short run.
    gc.disable()
    from kvsim import cli

    gc.freeze()
    gc.enable()
    try:
        cli.main()
    finally:
        gc.freeze()
