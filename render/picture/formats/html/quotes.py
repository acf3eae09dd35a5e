"""The user's source, as the page quotes it."""

from __future__ import annotations

import linecache
import os
from functools import cache
from itertools import count, islice, takewhile
from pathlib import PurePath
from textwrap import dedent

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.statements import statements_at
from modelviz.graphlib.ir.report import Report
from modelviz.render.text.diagnostics import Sources
from modelviz.render.text.styled import printable

_MOST_LINES = 12
_MOST_COLUMNS = 300


class Quotes:
    def __init__(self, report: Report) -> None:
        self._folder = os.path.dirname(os.path.abspath(report.model.path)) if report.model.path else None
        self._sources = Sources()
        self.at = cache(self._at)
        linecache.checkcache()  # under --watch, the files change while we run

    def _at(self, location: Location | None) -> tuple[str, str] | None:
        """The place and its statement. A file is named from the model's folder, so no local path shows."""
        if location is None or not location.line:
            return None
        path = PurePath(os.path.abspath(location.file))
        near = self._folder and path.is_relative_to(self._folder)
        name = path.relative_to(self._folder or "").as_posix() if near else path.name
        lines = self._statement(location, location.line)
        if len(lines[0]) > _MOST_COLUMNS:  # a JSON file may be one long line
            lines = [lines[0][(location.column or 1) - 1 :]]
        shown = [line[:_MOST_COLUMNS] + "…" * (len(line) > _MOST_COLUMNS) for line in lines[:_MOST_LINES]]
        text = dedent("\n".join(printable(line.expandtabs(4)) for line in shown)).strip()
        return printable(f"{name}:{location.line}"), text + "\n…" * (len(lines) > _MOST_LINES)

    def _statement(self, at: Location, number: int) -> list[str]:
        """In Python the statement, without any block under it. Elsewhere the line and those indented under it."""

        def line(number: int) -> str:
            return self._sources.line(Location(at.file, number)) or ""

        def indent(text: str) -> int:
            return len(text) - len(text.lstrip())

        first = line(number)
        if not at.file.endswith(".py"):
            under = takewhile(lambda text: indent(text) > indent(first), map(line, count(number + 1)))
            return [first, *islice(under, _MOST_LINES)]
        for statement in statements_at(at.file, number)[-1:]:
            body = getattr(statement, "body", None)
            last = body[0].lineno - 1 if body else statement.end_lineno or number
            return [line(each) for each in range(statement.lineno, max(last, number) + 1)]
        return [first]
