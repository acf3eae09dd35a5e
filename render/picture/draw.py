"""From a report to the bytes of a picture."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path

from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.wording import listed, quote
from modelviz.graphlib.ir.report import Report
from modelviz.render.files import require_output_name, write_whole
from modelviz.render.picture.fingerprint import of_page, of_view
from modelviz.render.picture.fold.folding import LAYOUT, Limit, fold
from modelviz.render.picture.fold.retouch import retouched
from modelviz.render.picture.formats.svg import svg
from modelviz.render.picture.layout.placing import size_of
from modelviz.render.picture.view import (
    DIRECTIONS,
    FORMATS,
    LAYOUTS,
    LEAST_WIDTH,
    STYLES,
    THEMES,
    Format,
    Options,
    View,
)

SUFFIXES: dict[str, Format] = {
    ".svg": "svg",
    ".png": "png",
    ".pdf": "pdf",
    ".html": "html",
    ".htm": "html",
    ".dot": "dot",
    ".gv": "dot",
    ".mmd": "mermaid",
    ".mermaid": "mermaid",
}

_CHOICES = {"format": FORMATS, "direction": DIRECTIONS, "theme": THEMES, "style": STYLES, "layout": LAYOUTS}
_PNG_SIDE = 32_000
_ENDINGS = {"svg": b"</svg>", "png": b"IEND", "pdf": b"%%EOF", "dot": b"}"}


def draw(report: Report, options: Options) -> bytes:
    return Picture(report, options).data


def format_for(path: str | os.PathLike[str] | None) -> Format:
    """The format that a file's extension names, else SVG."""
    return SUFFIXES.get(Path(path or "").suffix.lower(), "svg")


class Picture:
    """A report, folded. Whether a file already shows it can be told without laying it out."""

    def __init__(self, report: Report, options: Options) -> None:
        self.has_theme = options.theme is not None
        """Whether one was asked for. If not, a picture in a documentation site follows the site's."""
        options = options._replace(theme=options.theme or ("auto" if options.format == "html" else "light"))
        for name, choices in _CHOICES.items():
            if (value := getattr(options, name)) not in choices:
                raise ModelvizError(f"{name} must be {listed(choices, 'or')}, got {quote(value)}")
        for name, least in ("depth", 0), ("width", LEAST_WIDTH):
            value = getattr(options, name)
            if value is not None and not (isinstance(value, int) and value >= least):
                raise ModelvizError(f"{name} must be a whole number from {least} up, got {quote(value)}")
        for name in "title", "only":
            if not isinstance(value := getattr(options, name), str | None):
                raise ModelvizError(f"{name} must be text, got {quote(value)}")
        self.report = retouched(report, options)
        self.options = options

    @cached_property
    def view(self) -> View:
        return fold(self.report, self.options, _limit(self.options))

    @cached_property
    def stamp(self) -> str:
        """A fingerprint of what the picture shows, which no font or version of Graphviz changes."""
        if self.options.format != "html":
            return of_view(self.view, self.options)
        from modelviz.render.picture.formats.html.page import quoted

        return of_page(self.report, self.options, quoted(self.report))

    def is_at(self, path: str | os.PathLike[str]) -> bool:
        """Whether the file at `path` is this picture already: whole, and not the remains of a merge."""
        try:
            data = Path(path).read_bytes() if os.path.isfile(path) else b""
        except OSError:
            return False
        whole = _ENDINGS.get(self.options.format, b"") in data and b"\n>>>>>>> " not in data
        return whole and self.stamp.encode() in data

    def save(self, path: str | os.PathLike[str]) -> bool:
        """Write it, unless the file is fresh. Says whether it wrote."""
        require_output_name(path)
        stale = not self.is_at(path)
        if stale:
            write_whole(path, self.data, self.report.model.path)
        return stale

    @cached_property
    def data(self) -> bytes:
        if self.options.format != "html":
            return draw_view(self.view, self.options)
        from modelviz.render.picture.formats.html.page import page

        return f"{page(self.report, self.options)}<!-- {self.stamp} -->\n".encode()


def draw_view(view: View, options: Options) -> bytes:
    """In any format but HTML, which needs the whole report."""
    stamp = of_view(view, options)
    if options.format in ("png", "pdf"):
        from modelviz.render.picture.formats.painted import pdf, png

        return (png if options.format == "png" else pdf)(view, options, stamp)
    if options.format == "dot":
        from modelviz.render.picture.formats.dot import dot

        return dot(view, options, stamp).encode()
    if options.format == "mermaid":
        from modelviz.render.picture.formats.mermaid import mermaid

        return mermaid(view, options, stamp).encode()
    return svg(view, options, stamp).encode()


def _limit(options: Options) -> Limit:
    def png_shows(view: View) -> bool:
        few = len(view.boxes) < 100 and len(view.links) < 300
        return LAYOUT.holds(view) and (few or max(size_of(view, options)) <= _PNG_SIDE)

    if options.format == "mermaid":
        return _mermaids_limit(options)
    if options.format == "png":
        return Limit(LAYOUT.boxes, png_shows, f"a PNG's limit of {_PNG_SIDE:,} px a side")
    return LAYOUT


def _mermaids_limit(options: Options) -> Limit:
    from modelviz.render.picture.formats.mermaid import CHARACTERS, EDGES, mermaid

    def draws(view: View) -> bool:
        spare = 500  # for the fingerprint, and the note that it was folded further
        text = mermaid(view, options, "") if len(view.links) < EDGES else None
        return text is not None and len(text.encode("utf-16-le")) // 2 <= CHARACTERS - spare

    return Limit(3 * EDGES, draws, f"Mermaid's limits of {EDGES} edges and {CHARACTERS:,} characters")
