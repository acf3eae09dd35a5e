"""Ends a piece of work that takes too much of the processor's time, and lets the rest of the job go on."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class TooSlow(BaseException):
    """No `except Exception` in the user's code catches it."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """It has no effect where Python has no such timer. A limit inside another takes its place for a while."""
    if (
        not (seconds and hasattr(signal, "setitimer"))
        or threading.current_thread() is not threading.main_thread()
    ):
        yield
        return

    def stop(number: int, frame: object) -> None:
        raise TooSlow

    handler = signal.signal(signal.SIGPROF, stop)
    outer = signal.setitimer(signal.ITIMER_PROF, seconds, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, *outer)
        signal.signal(signal.SIGPROF, handler or signal.SIG_DFL)
