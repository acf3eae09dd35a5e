"""Only the script's main thread is watched. This notices when the work goes on in another."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any


class Threads:
    def __init__(self) -> None:
        self._main, self._before = threading.get_ident(), set(threading.enumerate())
        self._has_called = False

    def is_another(self) -> bool:
        return threading.get_ident() != self._main

    def call_module(self, real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._has_called = True
        return real(*args, **kwargs)

    def excuse(self) -> str:
        """The end of a message that says that no training was seen. Empty if no thread can be the reason."""
        if self._has_called:
            what = "it calls a model in another thread"
        elif any(not thread.daemon for thread in set(threading.enumerate()) - self._before):
            what = "it left another thread running"
        else:
            return ""
        return f"; {what}, and only the main thread is watched: call the training function directly"
