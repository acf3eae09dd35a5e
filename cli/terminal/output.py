"""Writes styled text. rich is imported only for a terminal that shows colour."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from itertools import islice
from typing import TextIO

from modelviz.render.text.styled import COLOURS, printable, unstyled

_PIECES_AT_ONCE = 10_000
"""A long report is written in parts, so that it is never held whole."""


def shows_colour(stream: TextIO) -> bool:
    return not os.environ.get("NO_COLOR") and (stream.isatty() or bool(os.environ.get("FORCE_COLOR")))


def show(pieces: Iterable[tuple[str, str]], *, err: bool = False) -> None:
    stream = sys.stderr if err else sys.stdout
    encoding = stream.encoding or "utf-8"

    def writable(text: str) -> str:
        return text.encode(encoding, "backslashreplace").decode(encoding)

    if not shows_colour(stream):
        rest = iter(pieces)
        while part := list(islice(rest, _PIECES_AT_ONCE)):
            stream.write(writable(unstyled(part)))
        return
    from rich.console import Console
    from rich.text import Text

    pieces = [(writable(text), style) for text, style in pieces]
    Console(file=stream, force_terminal=True, soft_wrap=True).print(Text.assemble(*pieces), end="")


def emit(data: str | bytes) -> None:
    """Write a machine-readable format to standard output: UTF-8, whatever the terminal's encoding."""
    sys.stdout.flush()
    sys.stdout.buffer.write(data.encode(errors="backslashreplace") if isinstance(data, str) else data)


def complain(message: str) -> None:
    show([("error", COLOURS["error"]), (f": {printable(message)}\n", "")], err=True)
