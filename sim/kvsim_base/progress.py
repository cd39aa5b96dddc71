"""Progress on long runs: a bar in a terminal or a notebook, and an occasional line in a log."""

import sys
import time
from types import TracebackType
from typing import Any

_QUIET_S = 1.0  # shorter work shows nothing
_BAR_EVERY_S = 0.1
_LINE_EVERY_S = 15.0


class ProgressMeter:
    def __init__(self, label: str, shown: bool = True) -> None:
        self._label = label
        self._in_notebook = "ipykernel" in sys.modules
        self._live = self._in_notebook or sys.stderr.isatty()
        self._due_s = time.monotonic() + (_QUIET_S if self._live else _LINE_EVERY_S) if shown else float("inf")
        self._bar: Any = None

    def __enter__(self) -> "ProgressMeter":
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if self._bar is not None and self._in_notebook:
            self._bar.update({"text/plain": ""}, raw=True)
        elif self._bar is not None:
            self._bar.stop()

    def update(self, fraction: float) -> None:
        now_s = time.monotonic()
        if now_s < self._due_s:
            return
        self._due_s = now_s + (_BAR_EVERY_S if self._live else _LINE_EVERY_S)
        if self._in_notebook:
            self._draw_in_notebook(fraction)
        elif self._live:
            self._draw_in_terminal(fraction)
        else:
            print(f"{self._label}: {fraction:.0%}", file=sys.stderr)

    def _draw_in_terminal(self, fraction: float) -> None:
        from rich.console import Console
        from rich.progress import Progress

        if self._bar is None:
            self._bar = Progress(
                console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
            )
            self._bar.add_task(self._label, total=1)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=fraction, refresh=True)

    def _draw_in_notebook(self, fraction: float) -> None:
        """A plain HTML bar: rich's live display would need ipywidgets."""
        content = {
            "text/html": f'{self._label} <progress value="{fraction:.3f}"></progress> {fraction:.0%}',
            "text/plain": f"{self._label}: {fraction:.0%}",
        }
        if self._bar is None:
            self._bar = sys.modules["IPython.display"].display(content, raw=True, display_id=True)
        else:
            self._bar.update(content, raw=True)
