"""Markdown as GitHub and GitLab read it, in which a user's text stays text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from modelviz.render.text.styled import printable


def code(text: object) -> str:
    """A code span for a table's cell. Unlike escaped text, it can't become a link, a mention or an emoji.

    >>> print(code("a|b"), code("`x`"))
    `a\\|b` `` `x` ``
    """
    shown = printable(text).replace("\\|", "\\ |").replace("|", "\\|")
    ticks = _longer_than_any_in(shown, 1)
    space = " " * ("`" in shown)
    return f"{ticks}{space}{shown}{space}{ticks}" if shown.strip() else ""


def fenced(text: str, language: str = "text") -> str:
    fence = _longer_than_any_in(text, 3)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}\n"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, ["---"] * len(headings), *rows))


def _longer_than_any_in(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
