"""The `kvsim` command's entry. It stands outside the package because it must act before NumPy is imported."""

import gc
import os
import sys

_INTERRUPTED = 130


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # sweeps use the cores; idle BLAS threads would spin on them
    # The cycle collector need not scan modules as they load, or anything at exit. That is a tenth of a short run.
    gc.disable()
    try:
        from kvsim import cli

        cli.main(_resume_collecting)
    except KeyboardInterrupt:  # while loading
        sys.exit(_INTERRUPTED)
    except SystemExit as end:
        if end.code == _INTERRUPTED:  # the journal is written by now, and freeing a large trace would take a second
            os._exit(_INTERRUPTED)
        raise
    except Exception as error:  # also while loading; Python's own status, 1, would read as a fall in the gate
        print(f"Error: kvsim could not start ({type(error).__name__}: {error})", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()


def _resume_collecting() -> None:
    gc.freeze()
    gc.enable()
