"""The signals that ask a command to end, apart from Ctrl-C."""

import signal
from collections.abc import Callable

_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def on_ending(handler: Callable[[int, object], None] | signal.Handlers) -> None:
    """One that is ignored, as under nohup, stays so."""
    for number in _ENDINGS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)
