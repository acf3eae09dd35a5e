"""A progress bar on standard error, for a run that keeps someone at a terminal waiting."""

from __future__ import annotations

import sys
import threading
from typing import TYPE_CHECKING, Self

from modelviz.render.text.styled import printable

if TYPE_CHECKING:
    import rich.progress

PATIENCE = 0.5
"""Seconds before the bar appears. A quicker run never imports rich."""


class Progress:
    def __init__(self, total: int) -> None:
        self._total = total
        self._done = -1
        self._current = ""
        self._bar: rich.progress.Progress | None = None
        self._timer = threading.Timer(PATIENCE, self._appear)

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        if self._timer.is_alive():
            self._timer.join()
        if self._bar:
            self._bar.stop()

    def begin(self, path: str) -> None:
        self.advance(self._done + 1, path)

    def advance(self, done: int, path: str) -> None:
        self._done = done
        self._current = printable(path)
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=self._done, description=self._current)

    def _appear(self) -> None:
        from rich import progress
        from rich.console import Console

        bar = progress.Progress(
            progress.SpinnerColumn("line"),
            progress.BarColumn(20),
            progress.MofNCompleteColumn(),
            progress.TextColumn("checking {task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        bar.add_task(self._current, total=self._total, completed=max(self._done, 0))
        bar.start()
        self._bar = bar
