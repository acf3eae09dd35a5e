"""The Sphinx extension: `.. modelviz:: MODEL`, with the flags of `modelviz render` as its options."""

from __future__ import annotations

import os
from importlib.metadata import version
from typing import Any

from docutils import nodes
from docutils.parsers.rst import directives
from sphinx.application import Sphinx
from sphinx.transforms.post_transforms import SphinxPostTransform
from sphinx.util import logging
from sphinx.util.docutils import SphinxDirective

from modelviz.cli.figure import Figure, read_figure
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.ir.report import Report
from modelviz.render.picture.draw import Picture, draw_view
from modelviz.render.picture.inline import data_uri, inline
from modelviz.render.picture.layout.placing import lay_out
from modelviz.render.summary import table as summary
from modelviz.render.summary.rows import Outline
from modelviz.render.text.styled import printable

__all__ = ["setup"]

_log = logging.getLogger(__name__)

_VALUED = (
    *("format", "direction", "depth", "focus", "only", "theme", "style", "hide", "layout", "title"),
    *("input", "set", "label", "timeout"),
)
_FLAGS = ("unfold", "plumbing", "legend", "exit-zero")


class diagram(nodes.General, nodes.Element):
    """A picture that waits for its builder, since one reading of the sources serves them all."""


class _Directive(SphinxDirective):
    """Every fault is a warning, which is what fails `sphinx-build -W`."""

    required_arguments = 1
    final_argument_whitespace = True
    has_content = True
    option_spec = {
        "alt": directives.unchanged,
        "align": lambda value: directives.choice(value, ("left", "center", "right")),
        "width": directives.length_or_percentage_or_unitless,
        "scale": directives.percentage,
        "figwidth": directives.length_or_percentage_or_unitless,
        "class": directives.class_option,
        "figclass": directives.class_option,
        **dict.fromkeys((*_VALUED, "caption", "name"), directives.unchanged_required),
        **dict.fromkeys(_FLAGS, directives.flag),
    }

    def run(self) -> list[nodes.Node]:
        try:
            figure = read_figure(self._arguments(), "")
            self.env.note_dependency(os.path.abspath(figure.source))
            report = figure.report()
            if figure.fails(report):
                self._warn(figure.complaint(report))
            shown = self._shown(figure, report) if report.model.parsed else []
        except ModelvizError as error:
            self._warn(printable(error))
            return []
        if not shown:
            return []
        given = self.options
        whole: nodes.Element = nodes.container("", *shown)
        if (words := self._caption()) or given.keys() & {"align", "figwidth", "figclass"}:
            whole = nodes.figure("", *shown, *words)
            whole.attributes.update({"align": given["align"]} if "align" in given else {})
            whole.attributes.update({"width": given["figwidth"]} if "figwidth" in given else {})
        whole["classes"] += [*given.get("class", ()), *given.get("figclass", ())]
        self.set_source_info(whole)
        self.add_name(whole)
        return [whole]

    def _caption(self) -> list[nodes.Node]:
        """As in a figure, the first paragraph of the content is the caption, and the rest is the legend."""
        content = nodes.Element()
        self.state.nested_parse(self.content, self.content_offset, content)
        rest, caption = list(content.children), list[nodes.Node]()
        if text := self.options.get("caption"):
            words, problems = self.state.inline_text(text, self.lineno)
            caption = [nodes.caption(text, "", *words), *problems]
        elif rest and isinstance(first := rest[0], nodes.paragraph):
            caption, rest = [nodes.caption(first.rawsource, "", *first.children)], rest[1:]
        return [*caption, nodes.legend("", *rest)] if rest else caption

    @property
    def _pixels(self) -> str | None:
        """A width in px is the flag's, to which the picture is laid out. Any other only scales it."""
        width: str = self.options.get("width", "").removesuffix("px")
        return width if width.isdecimal() else None

    def _arguments(self) -> list[str]:
        """`focus`, `input`, `set` and `label` take one value a line."""
        given = self.options
        words = [
            f"--{key}={line.strip()}" for key in _VALUED for line in given.get(key, "").splitlines() if line
        ]
        words += [f"--{key}" for key in _FLAGS if key in given]
        words += [f"--width={self._pixels}"] if self._pixels else []
        return [*words, "--", self.env.relfn2path(self.arguments[0])[1]]

    def _warn(self, message: str) -> None:
        _log.warning("%s", message, location=self.get_location(), type="modelviz")
        self.env.note_reread()  # or else the next build would pass, on its cached copy of this page

    def _shown(self, figure: Figure, report: Report) -> list[nodes.Node]:
        if figure.table:
            return _table(report, figure.options.depth)
        picture, format = Picture(report, figure.options), figure.options.format
        if format in ("dot", "mermaid"):
            return [nodes.literal_block("", picture.data.decode(), language="none")]
        alt, scale = self.options.get("alt"), self.options.get("scale")
        width = None if self._pixels else self.options.get("width")
        if scale and not width:
            layout = lay_out(picture.view, picture.options)
            width = f"{round(layout.width * layout.scale * scale / 100)}px"
        node = diagram(html=inline(picture, alt, width), view=picture.view, options=figure.options)
        node["image"] = {
            "alt": alt or f"Diagram of {picture.view.title}",
            **({"width": width} if width else {}),
        }
        self.set_source_info(node)
        return [node]


class _Inline(SphinxPostTransform):
    default_priority = 100
    formats = ("html",)

    def run(self, **_: Any) -> None:
        for node in list(self.document.findall(diagram)):
            node.replace_self(nodes.raw("", node["html"], format="html"))


class _Raster(SphinxPostTransform):
    """LaTeX and the other builders get a PNG."""

    default_priority = 101  # before Sphinx turns an image's data into a file

    def run(self, **_: Any) -> None:
        for node in list(self.document.findall(diagram)):
            view = node["view"]
            try:
                uri = data_uri(draw_view(view, node["options"]._replace(format="png")))
            except ModelvizError as error:
                _log.warning("%s", printable(error), location=node, type="modelviz")
                node.replace_self([])
            else:
                image = nodes.image(uri=uri, candidates={"?": uri}, **node["image"])
                node.replace_self(image)


def _table(report: Report, depth: int | None) -> list[nodes.Node]:
    def row(*cells: str) -> nodes.row:
        return nodes.row("", *(nodes.entry("", nodes.paragraph(text=printable(cell))) for cell in cells))

    body = nodes.tbody()
    for each in Outline(report, depth).rows():
        name = "\N{NO-BREAK SPACE}" * 4 * each.depth + each.name + f" ({each.mark})" * bool(each.mark)
        body += row(name, each.op, "; ".join(each.outputs), *summary.figures(each.costs))
    headings = summary.headings(report)
    columns = [nodes.colspec(colwidth=1) for _ in headings]
    group = nodes.tgroup("", *columns, nodes.thead("", row(*headings)), body, cols=len(columns))
    totals = (nodes.paragraph(text=f"{label}: {figure}") for label, figure in summary.totals(report))
    return [
        nodes.table("", group, classes=["colwidths-auto"], support_smartquotes=False),
        nodes.bullet_list("", *(nodes.list_item("", total) for total in totals), bullet="-"),
    ]


def setup(app: Sphinx) -> dict[str, Any]:
    app.add_directive("modelviz", _Directive)
    app.add_post_transform(_Inline)
    app.add_post_transform(_Raster)
    return {"version": version("modelviz-cli"), "parallel_read_safe": True, "parallel_write_safe": True}
