"""Ends a piece of work that takes too much processor time or only waits, and lets the rest of the job go on."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_IDLE = 0.02
"""Work that gets a smaller share of a processor is waiting, as for a queue that nothing fills."""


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

    used = time.process_time()

    def stop_if_idle(number: int, frame: object) -> None:
        nonlocal used
        before, used = used, time.process_time()
        if used - before < _IDLE * seconds:
            raise TooSlow

    with (
        _timer(signal.ITIMER_PROF, signal.SIGPROF, stop, seconds, 1),
        _timer(signal.ITIMER_REAL, signal.SIGALRM, stop_if_idle, seconds, seconds),
    ):
        yield


@contextmanager
def _timer(
    which: int, number: int, handler: Callable[[int, object], None], first: float, then: float
) -> Iterator[None]:
    outer_handler, outer = signal.signal(number, handler), signal.setitimer(which, first, then)
    try:
        yield
    finally:
        signal.setitimer(which, *outer)
        signal.signal(number, outer_handler or signal.SIG_DFL)
