"""Finds the `<!-- modelviz ... -->` markers of a Markdown document, and fills what stands between them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote

from modelviz.graphlib.base.errors import ModelvizError
from modelviz.render.text.styled import printable

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_MARKER = re.compile(
    r"\ufeff?(?P<margin>[ \t>]*)<!--[ \t]*(?P<closing>/?)modelviz(?=\s|-->|$)(?P<rest>.*)", re.S
)
_CALLOUT = re.compile(r"^([ \t>]*)(?:!!!|\?\?\?\+?|===[!+]*) +\S.*")
"""An MkDocs admonition or tab. What is indented under it is prose, as under a list item."""


class BadMarker(ModelvizError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class Marker(NamedTuple):
    """A pair of markers. Lines count from 1."""

    line: int
    closing_line: int
    arguments: str
    margin: str
    """The indentation and quote signs before it, which its content gets too."""


class Document:
    """Raises `BadMarker` unless every marker stands alone on its line and has its partner."""

    def __init__(self, text: str) -> None:
        self._lines: list[str] = _LINE.findall(text)
        self.markers: list[Marker] = []
        found = {n: match for n, line in enumerate(self._lines, 1) if (match := _MARKER.match(line))}
        code = self._code_lines() if found else set()
        opened = None
        for number, match in found.items():
            if number in code and opened and match["closing"]:  # going on would take the prose after it
                message = f"a code block after the marker on line {opened.line} is still open here; close it"
                raise BadMarker(number, message)
            if number in code:
                continue
            arguments, end, after = match["rest"].partition("-->")
            if not end or after.strip():
                raise BadMarker(number, "a marker needs a line of its own, which ends with -->")
            if not match["closing"]:
                if opened:
                    message = (
                        f"the marker on line {opened.line} is still open; put <!-- /modelviz --> after it"
                    )
                    raise BadMarker(number, message)
                opened = Marker(number, 0, arguments.strip(), match["margin"])
            elif opened:
                self.markers.append(opened._replace(closing_line=number))
                opened = None
            else:
                raise BadMarker(number, "this closes no marker; put <!-- modelviz MODEL --> before it")
        if opened:
            raise BadMarker(opened.line, "this marker is never closed; put <!-- /modelviz --> after it")

    def holds(self, marker: Marker, content: str) -> bool:
        """Whether `content` is there already, whatever an editor did to line ends and blank lines around it."""

        def plain(lines: list[str]) -> str:
            return "\n".join(line.rstrip() for line in lines if line.strip("> \t\r\n"))

        return plain(self._lines[marker.line : marker.closing_line - 1]) == plain(self._set(marker, content))

    def filled(self, contents: Mapping[Marker, str], keep_markers: bool = True) -> str:
        """The text with these markers' contents replaced, and all else as it was."""
        pieces, done = [], 0
        for marker, content in sorted(contents.items()):
            pieces += self._lines[done : marker.line - (not keep_markers)] + self._set(marker, content)
            done = marker.closing_line - keep_markers
        return "".join(pieces + self._lines[done:])

    def _set(self, marker: Marker, content: str) -> list[str]:
        opening = self._lines[marker.line - 1]
        end = opening[len(opening.rstrip("\r\n")) :]
        lines = ["", *content.rstrip("\n").split("\n"), ""]
        return [(marker.margin + line if line else marker.margin.rstrip()) + end for line in lines]

    def _code_lines(self) -> set[int]:
        from markdown_it import MarkdownIt

        source = "\n".join(_CALLOUT.sub(r"\1-   callout", line.rstrip("\r\n")) for line in self._lines)
        parser = MarkdownIt("commonmark").disable(["html_block", "inline", "reference"])
        blocks = (t.map for t in parser.parse(source.lstrip("\ufeff")) if t.type in ("fence", "code_block"))
        return {number + 1 for span in blocks if span for number in range(*span)}


def fenced(language: str, code: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code.rstrip()}\n{fence}"


def link(text: str, path: str) -> str:
    """
    >>> link("a [b]", "my models/a(1).svg")
    '[a &#91;b&#93;](my%20models/a%281%29.svg)'
    """
    words = re.sub(r"[\\`*_\[\]<>&~$|]", lambda mark: f"&#{ord(mark[0])};", printable(text))
    return f"[{words}]({quote(path, errors='surrogateescape')})"
