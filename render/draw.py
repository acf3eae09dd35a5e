"""From a report to the bytes of a picture."""

from __future__ import annotations

import hashlib
import importlib
import os
from functools import cached_property
from pathlib import Path

from modelviz.graphlib.diagnostics import ModelvizError, listed, quote
from modelviz.graphlib.report import Report
from modelviz.render.files import write_whole
from modelviz.render.fold import fold
from modelviz.render.view import DIRECTIONS, FORMATS, THEMES, Format, Options, View

SUFFIXES: dict[str, Format] = {
    ".svg": "svg",
    ".png": "png",
    ".html": "html",
    ".htm": "html",
    ".dot": "dot",
    ".gv": "dot",
    ".mmd": "mermaid",
    ".mermaid": "mermaid",
}

LOOK = 1
"""Raise this when the same view is drawn differently, so that pictures already committed count as stale."""


def draw(report: Report, options: Options) -> bytes:
    return Picture(report, options).data


def format_for(path: str | os.PathLike[str] | None) -> Format:
    """The format that a file's extension names, else SVG."""
    return SUFFIXES.get(Path(path or "").suffix.lower(), "svg")


class Picture:
    """A report, folded. Whether a file already shows it can be told without laying it out."""

    def __init__(self, report: Report, options: Options) -> None:
        for name, choices in ("format", FORMATS), ("direction", DIRECTIONS), ("theme", THEMES):
            if (value := getattr(options, name)) not in choices:
                raise ModelvizError(f"{name} must be {listed(choices, 'or')}, got {quote(value)}")
        if options.depth is not None and not (isinstance(options.depth, int) and options.depth >= 0):
            raise ModelvizError(f"depth must be a whole number from 0 up, got {quote(options.depth)}")
        self.report = report
        self.options = options

    @cached_property
    def view(self) -> View:
        return fold(self.report, self.options)

    @cached_property
    def stamp(self) -> str:
        """A fingerprint of what the picture shows, which no font or version of Graphviz changes."""
        options = self.options
        shown = (options, _all_of(self.report)) if options.format == "html" else self.view
        content = ascii((LOOK, options.format, options.direction, options.theme, shown))
        return f"modelviz-{hashlib.sha256(content.encode()).hexdigest()[:16]}"

    def is_at(self, path: str | os.PathLike[str]) -> bool:
        """Whether the file at `path` is this picture already."""
        try:
            return os.path.isfile(path) and self.stamp.encode() in Path(path).read_bytes()
        except OSError:
            return False

    def save(self, path: str | os.PathLike[str]) -> bool:
        """Write it, unless the file is fresh. Says whether it wrote."""
        stale = not self.is_at(path)
        if stale:
            write_whole(path, self.data, self.report.model.path)
        return stale

    @cached_property
    def data(self) -> bytes:
        format = self.options.format
        if format == "html":
            page: str = importlib.import_module("modelviz.render.html").page(self.report, self.options)
            return f"{page}<!-- {self.stamp} -->\n".encode()
        if format == "mermaid":
            from modelviz.render.mermaid import mermaid

            return mermaid(self.view, self.options, self.stamp).encode()
        from modelviz.render.dot import dot
        from modelviz.render.engine import run_graphviz

        source = dot(self.view, self.options, self.stamp)
        return source.encode() if format == "dot" else run_graphviz(source, format)


def _all_of(report: Report) -> object:
    """Everything that a page can tell of a report, without the places in files."""
    nodes = [
        (id, node.op.kind, node.op.describe(), node.group, node.shares, node.trainable, edges, result.outputs)
        + (result.unchecked, [param[:5] for param in result.params])
        for id, (node, edges, result) in report.nodes.items()
    ]
    groups = [group._replace(location=None) for group in report.model.groups.values()]
    found = [each._replace(location=None, origin_location=None) for each in report.diagnostics]
    return report.model.name, nodes, groups, report.outputs, found
