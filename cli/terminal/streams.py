"""Makes standard output and standard error fail in one way, with an `OSError`, however they were set up."""

from __future__ import annotations

import io
import os
import sys
from contextlib import suppress


def prepare_streams() -> None:
    # A closed stream gets its number back, so that no file that we open takes it. Writing to output still fails.
    for number, name, flags in (
        (0, "stdin", os.O_RDONLY),
        (1, "stdout", os.O_RDONLY),
        (2, "stderr", os.O_WRONLY),
    ):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, flags), number)
            os.set_inheritable(number, True)
            setattr(sys, name, open(number, "w" if number else "r", closefd=False))  # noqa: SIM115
    output = sys.stdout
    if isinstance(output.buffer, io.RawIOBase):  # under PYTHONUNBUFFERED, a short write would go unnoticed
        sys.stdout = open(1, "w", 1, output.encoding, output.errors, closefd=False)  # noqa: SIM115


def discard_unwritten() -> None:
    """Python flushes both streams once more as it exits, and would fail again on a full or closed one."""
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError:
            with suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
