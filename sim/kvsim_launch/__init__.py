"""The `kvsim` command's entry. It stands outside the package because it must act before NumPy is imported."""

import gc
import os
import sys


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # sweeps use the cores; idle BLAS threads would spin on them
    # The cycle collector need not scan modules as they load, or anything at exit. That is a tenth of a short run.
    gc.disable()
    try:
        from kvsim import cli

        gc.freeze()
        gc.enable()
        cli.main()
    except KeyboardInterrupt:  # while loading
        sys.exit(130)
    finally:
        gc.freeze()
