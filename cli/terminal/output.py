"""Writes styled text. rich is imported only for a terminal that shows colour."""

from __future__ import annotations

import os
import sys
from typing import TextIO

from modelviz.render.text.styled import COLOURS, Styled, printable


def shows_colour(stream: TextIO) -> bool:
    return not os.environ.get("NO_COLOR") and (stream.isatty() or bool(os.environ.get("FORCE_COLOR")))


def show(pieces: Styled, *, err: bool = False) -> None:
    stream = sys.stderr if err else sys.stdout
    encoding = stream.encoding or "utf-8"
    pieces = [(text.encode(encoding, "backslashreplace").decode(encoding), style) for text, style in pieces]
    if not shows_colour(stream):
        stream.write("".join(text for text, _ in pieces))
        return
    from rich.console import Console
    from rich.text import Text

    Console(file=stream, force_terminal=True, soft_wrap=True).print(Text.assemble(*pieces), end="")


def emit(data: str | bytes) -> None:
    """Write a machine-readable format to standard output: UTF-8, whatever the terminal's encoding."""
    sys.stdout.flush()
    sys.stdout.buffer.write(data.encode(errors="backslashreplace") if isinstance(data, str) else data)


def complain(message: str) -> None:
    show([("error", COLOURS["error"]), (f": {printable(message)}\n", "")], err=True)
