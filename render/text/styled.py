"""Text that is safe to print, and the styles that a terminal shows it in."""

from __future__ import annotations

import re
from typing import TypeAlias

from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.render.text.home import without_home

Styled: TypeAlias = list[tuple[str, str]]
"""Pieces of text, each with its rich style. Nothing in the text is ever read as markup."""


COLOURS = {"error": "bold red", "warning": "bold yellow", "note": "bold cyan"}


_UNPRINTABLE = lazy_pattern(
    "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: object) -> str:
    """`text` on one line, with anything that a terminal would act on spelt out, and with no home folder.

    GitHub's runner takes `##[` for a command wherever it stands in a log, so that is broken up too.
    """
    line = without_home(str(text))
    if not line.isprintable():
        line = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], line)
    return line.replace("##[", "##\\[")


def unstyled(pieces: Styled) -> str:
    return "".join([text for text, _ in pieces])


def clipped(text: object, most: int = 60) -> str:
    """`text` on one line that any format can hold, without its middle if it is long."""
    line = printable(text)
    return line if len(line) <= most else f"{line[: most // 2]}…{line[-(most // 2) + 1 :]}"


def span(first: str, last: str) -> str:
    """A name for the copies from `first` to `last`.

    >>> span("block2", "block12"), span("0", "11"), span("left", "right")
    ('block2–12', '0–11', 'left … right')
    """
    ours, theirs = re.split(r"(\d+)", first), re.split(r"(\d+)", last)
    differing = [index for index, (a, b) in enumerate(zip(ours, theirs)) if a != b]
    if len(ours) == len(theirs) and len(differing) == 1 and differing[0] % 2:
        ours[differing[0]] += f"–{theirs[differing[0]]}"
        return "".join(ours)
    return first if first == last else _from_to(first, last)


def _from_to(first: str, last: str) -> str:
    return f"{first.partition(' … ')[0]} … {last.rpartition(' … ')[2]}"
