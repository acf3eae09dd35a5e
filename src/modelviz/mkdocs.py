"""The MkDocs plugin. It fills the markers of `modelviz embed` as the site is built, and writes no source file."""

from __future__ import annotations

import os
from typing import Any

from mkdocs.config.base import LegacyConfig
from mkdocs.livereload import LiveReloadServer
from mkdocs.plugins import BasePlugin, get_plugin_logger
from mkdocs.structure.pages import Page

from modelviz.cli.figure import read_figure
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.render.markers import BadMarker, Document, Marker
from modelviz.render.picture.draw import Picture
from modelviz.render.picture.inline import inline
from modelviz.render.text.styled import printable

__all__ = ["Plugin"]

_log = get_plugin_logger("modelviz")


class Plugin(BasePlugin[LegacyConfig]):  # type: ignore[no-untyped-call]
    """Every fault is a warning, which is what fails `mkdocs build --strict`."""

    def __init__(self) -> None:
        self._pictures: dict[str, str] = {}
        """The current page's HTML, by the word that keeps its place while the Markdown is converted."""
        self._models: set[str] = set()
        self._server: LiveReloadServer | None = None

    def on_startup(self, **_: Any) -> None:
        """A plugin that has this event is kept from one rebuild to the next, and with it the server."""

    def on_serve(self, server: LiveReloadServer, /, **_: Any) -> None:
        self._server = server
        for path in self._models:
            server.watch(path)

    def on_page_markdown(self, markdown: str, /, *, page: Page, **_: Any) -> str:
        source = page.file.content_string
        front_matter = source.count("\n") - markdown.count("\n") if source.endswith(markdown) else 0
        folder = os.path.relpath(os.path.dirname(page.file.abs_src_path or "") or ".")
        self._pictures = {}
        try:
            document = Document("\n" * front_matter + markdown)  # so that lines count as in the file
        except BadMarker as error:
            _log.warning(printable(f"{page.file.src_uri}:{error.line}: {error}"))
            return markdown
        contents = {}
        for marker in document.markers:
            place = f"{page.file.src_uri}:{marker.line}"
            try:
                contents[marker] = self._content(marker, folder, place)
            except ModelvizError as error:
                _log.warning(printable(f"{place}: {error}"))
        return document.filled(contents, keep_markers=False)[front_matter:]

    def on_page_content(self, html: str, /, **_: Any) -> str:
        for word, picture in self._pictures.items():
            html = html.replace(f"<p>{word}</p>", word).replace(word, picture)
        return html

    def _content(self, marker: Marker, folder: str, place: str) -> str:
        figure = read_figure(marker.arguments, folder)
        self._watch(os.path.abspath(figure.source))
        report = figure.report()
        if figure.fails(report):
            _log.warning(f"{printable(place)}: {figure.complaint(report)}")
        if not report.model.parsed:
            return ""
        picture = Picture(report, figure.options)
        if text := figure.markdown(picture):
            return text
        word = picture.stamp.replace("-", "fixed" if picture.has_theme else "themed")
        self._pictures[word] = inline(picture)
        return word

    def _watch(self, path: str) -> None:
        if path not in self._models and os.path.isfile(path):
            self._models.add(path)
            if self._server:
                self._server.watch(path)
