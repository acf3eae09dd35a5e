"""A view as PNG or PDF. Graphviz paints the shapes as a graph's background, and each line of text as a node."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import graphviz

from modelviz.graphlib.base.errors import ModelvizError
from modelviz.render.picture.layout.piece import Point
from modelviz.render.picture.layout.placing import Layout, lay_out
from modelviz.render.picture.run_graphviz import run_graphviz
from modelviz.render.picture.scene import Card, Pen, Polygon, Stroke, Text, bends, scene
from modelviz.render.picture.text_metrics import FONTS, Line
from modelviz.render.picture.theme import Theme, theme_named
from modelviz.render.picture.view import Options, View

_LONGEST_SIDE = 32_000
_MOST_PIXELS = 40_000_000
_HEADER_BYTES = 33
_PROBE = "embedding_0 needs f32[batch, 768], got 1,024"


def png(view: View, options: Options, stamp: str) -> bytes:
    graph, layout = _painted(view, options)
    width, height = layout.width, layout.height
    scale = min(
        2 * layout.scale, _LONGEST_SIDE / max(width, height), (_MOST_PIXELS / (width * height)) ** 0.5
    )
    graph.attr(dpi=f"{72 * scale:.2f}")
    data = run_graphviz(graph.source, "png", placed=True)
    if not data.startswith(b"\x89PNG"):
        raise ModelvizError("Graphviz gave no PNG; try --format svg")
    chunk = b"tEXtComment\0" + stamp.encode()
    comment = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return data[:_HEADER_BYTES] + comment + data[_HEADER_BYTES:]


def pdf(view: View, options: Options, stamp: str) -> bytes:
    """One page of the figure's size, at 96 px an inch, with its fonts embedded."""
    graph, layout = _painted(view, options)
    inches = (side * layout.scale / 96 for side in (layout.width, layout.height))
    graph.attr(margin="0", size=",".join(f"{side:.4f}" for side in inches))
    data = run_graphviz(graph.source, "pdf", placed=True)
    body, ending, offset = data.rpartition(b"startxref")
    if not (data.startswith(b"%PDF") and ending):
        raise ModelvizError("Graphviz gave no PDF; try --format svg")
    return body + f"% {stamp}\n".encode() + ending + offset  # no offset in the file points past this comment


def _painted(view: View, options: Options) -> tuple[graphviz.Graph, Layout]:
    with ThreadPoolExecutor(1) as pool:  # Graphviz measures the fonts meanwhile
        measuring = pool.submit(_shrinkage)
        layout, shrink = lay_out(view, options), measuring.result()
    width, height = layout.width, layout.height
    theme = theme_named(options.theme)
    canvas = _Canvas(theme, height)
    graph = graphviz.Graph(node_attr={"shape": "plaintext", "margin": "0", "fixedsize": "true"})
    graph.node("page", "", pos=f"{width / 2},{height / 2}", width=str(width / 72), height=str(height / 72))
    graph.attr("node", height="0.01")
    for index, mark in enumerate(mark for figure in scene(view, layout) for mark in figure.marks):
        if isinstance(mark, Text):
            line = mark.line
            room = line.width + 10
            graph.node(
                str(index),
                graphviz.nohtml(line.text.replace("\\", "\\\\").replace("&", "&amp;") + r"\l" * mark.flush),
                pos=f"{mark.x + room / 2 * mark.flush:.1f},{height - mark.y:.1f}",
                width=f"{room / 72:.3f}",
                fontname=_face(line.font),
                fontsize=f"{FONTS[line.font].size * shrink[line.font]:.2f}",
                fontcolor=theme.colour(line.ink),
            )
        else:
            canvas.paint(mark)
    graph.attr(notranslate="true", pad="0", bgcolor=theme.paper)
    graph.attr(_background=" \\\n".join(canvas.operations))  # Graphviz refuses a long line
    return graph, layout


def _face(font: str) -> str:
    families = (
        "Menlo,DejaVu Sans Mono,monospace" if FONTS[font].mono else "Helvetica,Arial,Liberation Sans,sans"
    )
    return families + " Bold" * FONTS[font].bold


def _shrinkage() -> dict[str, float]:
    """For each font, what makes this machine's stand-in for it no wider than the layout expects."""
    graph = graphviz.Graph(node_attr={"shape": "plain", "label": _PROBE, "pos": "0,0"})
    for name, font in FONTS.items():
        graph.node(name, fontname=_face(name), fontsize=str(font.size * 10))
    measured = (
        line.split() for line in run_graphviz(graph.source, "plain", placed=True).decode().splitlines()
    )
    widths = {words[1]: float(words[4]) * 7.2 for words in measured if words[:1] == ["node"]}
    fits = {name: min(1, Line(_PROBE, name).width / (widths.get(name) or 1)) for name in FONTS}
    return fits | {"title": 0.96 * fits["title"]}  # small bold letters are spaced wider than large ones


class _Canvas:
    """Collects xdot's drawing operations, in which y runs upwards and every line is a chain of cubic curves."""

    def __init__(self, theme: Theme, height: int) -> None:
        self._theme = theme
        self._height = height
        self.operations: list[str] = []

    def paint(self, mark: Card | Stroke | Polygon) -> None:
        match mark:
            case Card((left, top, right, bottom), radius, fill, pen):
                corners = [
                    ((right - radius, top), (right, top), (right, top + radius)),
                    ((right, bottom - radius), (right, bottom), (right - radius, bottom)),
                    ((left + radius, bottom), (left, bottom), (left, bottom - radius)),
                    ((left, top + radius), (left, top), (left + radius, top)),
                ]
                self._add("b", _curves(corners[-1][2], corners, corners[-1][2]), pen, fill)
            case Stroke(points, pen):
                self._add("B", _curves(points[0], list(bends(points)), points[-1]), pen, pen.colour)
            case Polygon(points, fill):
                self._add("P", points, Pen(fill, 0.1), fill)

    def _add(self, operation: str, points: Sequence[Point], pen: Pen, fill: str) -> None:
        settings = [
            ("S", f"setlinewidth({pen.width:g})"),
            ("S", pen.dash),
            ("c", self._theme.colour(pen.colour)),
            ("C", self._theme.colour(fill)),
        ]
        self.operations += (f"{letter} {len(text)} -{text}" for letter, text in settings)
        self.operations.append(f"{operation} {len(points)}")
        self.operations += (f"{x:.1f} {self._height - y:.1f}" for x, y in points)


def _curves(first: Point, corners: Sequence[tuple[Point, Point, Point]], last: Point) -> list[Point]:
    points = [first]
    for start, corner, end in corners:
        pulls = [(x + (corner[0] - x) * 0.55, y + (corner[1] - y) * 0.55) for x, y in (start, end)]
        points += [points[-1], start, start, *pulls, end]
    return [*points, points[-1], last, last]
