"""Runs many simulations on one trace: in this process, on all cores when that pays, or on a cluster."""

from kvsim.sweep.journal import forget_simulations, resumable
from kvsim.sweep.options import SWEEP_OPTIONS, SweepOptions
from kvsim.sweep.sweep import Sweep, plugin_warnings
from kvsim.sweep.workers import in_forks

__all__ = ["SWEEP_OPTIONS", "Sweep", "SweepOptions", "forget_simulations", "in_forks", "plugin_warnings", "resumable"]
