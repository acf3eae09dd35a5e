"""Ends a script at once, whatever exceptions it catches."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NoReturn

from modelviz.graphlib.base.code_owners import is_users


class Stopper:
    def __init__(self) -> None:
        self.has_stopped = False
        self._top: FrameType | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        """The script runs in this block, which `stop` leaves."""
        self._top, tracer = sys._getframe(2), sys.gettrace()
        try:
            yield
        except _Stop:
            self._top = None
        finally:
            self._top = None
            if self.has_stopped:
                sys.settrace(tracer)

    def stop(self, *ignored: Any) -> NoReturn:
        self.has_stopped = True
        raise _Stop(self)

    def stop_at_the_next_line(self) -> None:
        """The script has swallowed the stop. Its next line lies outside that `try`, so each round gets further."""
        frames, frame = [], sys._getframe().f_back
        while frame and frame is not self._top:
            frames.append(frame)
            frame = frame.f_back
        if frame:  # else the block has ended, or this is another thread
            sys.settrace(lambda *call: None)
            for each in frames:
                if is_users(each.f_code.co_filename):
                    each.f_trace = self.stop


class _Stop(BaseException):
    def __del__(self) -> None:
        """Python drops an exception as it leaves the `except` that caught it."""
        self.args[0].stop_at_the_next_line()
