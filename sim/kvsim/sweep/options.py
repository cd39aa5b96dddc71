"""The flags that say how a sweep is run."""

from dataclasses import dataclass

from kvsim_base.options import integer, option, options_of, switch, text


@dataclass(frozen=True)
class SweepOptions:
    """How a sweep is run. None of this changes a result."""

    jobs: int | None = option(None, integer(1, 1024), "Processes. Default: all cores, when that pays.", "Running")
    dask: str | None = option(None, text, "Run on the Dask cluster whose scheduler has this address.", "Running")
    resume: bool = option(True, switch, "Use the finished simulations of an interrupted sweep.", "Running")
    progress: bool = option(True, switch, "Show the progress of long work.", "Running")


SWEEP_OPTIONS = options_of(SweepOptions)
