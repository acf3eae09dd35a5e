"""A view as DOT, for people who run Graphviz themselves."""

from __future__ import annotations

import html
from collections.abc import Iterable

import graphviz

from modelviz.render.picture.layout.paths import Paths
from modelviz.render.picture.text_metrics import FONTS, Line, lines_of, notes_of
from modelviz.render.picture.theme import STRONG, Theme, ink_of, surface_of, theme_named
from modelviz.render.picture.view import Box, Options, View

_LARGE = 200
"""Above this many boxes, Graphviz is told to stop improving the layout early."""


def dot(view: View, options: Options, stamp: str) -> str:
    theme = theme_named(options.theme)
    graph = graphviz.Digraph(comment=stamp)
    graph.attr(rankdir="TB" if options.direction == "top-down" else "LR", ranksep="0.3", nodesep="0.3")
    graph.attr(bgcolor=theme.paper, fontname="Arial", tooltip=_tooltip(view.title), pad="0.2")
    if len(view.boxes) > _LARGE:
        graph.attr(nslimit="1", mclimit="0.1")
    graph.attr("node", shape="box", fontname="Arial", margin="0.14,0.06", height="0.3")
    graph.attr("edge", arrowsize="0.7", fontname="Arial")
    if lines := notes_of(view):
        graph.attr(label=_label(lines, theme), labeljust="l", labelloc="t" if view.heading else "b")
    names = {box.id: f"n{index}" for index, box in enumerate(view.boxes)}
    graphs: dict[str | None, graphviz.Digraph] = {None: graph}
    for index, frame in enumerate(view.frames):
        fill, outline = theme.surfaces["frame"]
        lines = [Line(frame.title, "title"), Line(frame.detail, "detail", "muted")]
        graphs[frame.id] = cluster = graphviz.Digraph(f"cluster_{index}")
        cluster.attr(label=_label(lines, theme, "left"), labeljust="l", tooltip=_tooltip(frame.tooltip))
        cluster.attr(style="rounded,filled", fillcolor=fill, color=outline, margin="12")
    path = Paths(view).main
    main = dict(zip(path, [*path[1:], None]))
    for box in view.boxes:
        graphs[box.frame].node(names[box.id], group="main" if box.id in main else None, **_node(box, theme))
    for frame in reversed(view.frames):
        graphs[frame.parent].subgraph(graphs[frame.id])
    forks = {box.id for box in view.boxes if box.shape == "fork"}
    for link in view.links:
        graph.edge(
            names[link.source],
            names[link.target],
            label=_label([Line(link.label, "detail", "muted")], theme) if link.label else None,
            color=theme.colour(ink_of(link)),
            penwidth="2" if link.faulty or link.warned else None,
            style=None if link.gradient else "dashed",
            arrowhead="none" if link.target in forks else None,
            weight="20" if main.get(link.source) == link.target else None,
        )
    for link in view.returns:
        label = _label([Line(link.label, "detail", "tag")], theme)
        ends = names[link.source], names[link.target]
        graph.edge(*ends, label=label, color=theme.inks["tag"], constraint="false")
    source: str = graph.source
    return source


def _node(box: Box, theme: Theme) -> dict[str, str]:
    if box.shape == "fork":
        return {"label": "", "shape": "point", "width": "0.06", "height": "0.06", "color": theme.inks["line"]}
    fill, outline = theme.surfaces[surface_of(box)]
    node = {"label": _label(lines_of(box), theme), "tooltip": _tooltip(box.tooltip), "fillcolor": fill}
    node["color"] = theme.inks["error"] if box.cause else outline
    broken = ",dashed" if box.cause and not box.severity else ",dotted" if box.unchecked else ""
    node["style"] = ("rounded,filled" if box.shape == "layer" else "filled") + broken
    if box.shape == "sign" and box.aside:
        node["shape"] = "ellipse"
    elif box.shape == "sign":
        node |= {"shape": "circle", "width": "0.3", "fixedsize": "true"}
    elif box.shape == "block":
        node["shape"] = "box3d"
    if box.output:
        node["peripheries"] = "2"
    if surface_of(box) in STRONG:
        node["penwidth"] = "2"
    return node


def _label(lines: Iterable[Line], theme: Theme, align: str = "center") -> str:
    rows = []
    for line in lines:
        if line.text:
            font = FONTS[line.font]
            text = html.escape(line.text, quote=False).replace("\\", "\\\\").replace("]", "&#93;")
            text = text if "]]" in line.text or line.text == "]" else text.replace("&#93;", "]")
            face = ' face="monospace"' if font.mono else ""
            aside = html.escape(f"  {line.aside}", quote=False).replace("\\", "\\\\").replace("]", "&#93;")
            rows.append(
                f'<tr><td align="{"left" if line.prose else align}">'
                f'<font point-size="{font.size}" color="{theme.inks[line.ink]}"{face}>'
                f"{f'<b>{text}</b>' if font.bold else text}{aside.rstrip()}</font></td></tr>"
            )
    return f'<<table border="0" cellspacing="0" cellpadding="1">{"".join(rows)}</table>>' if rows else ""


def _tooltip(text: str) -> str:
    """Graphviz reads escapes in a tooltip twice, and entities once."""
    plain: str = graphviz.nohtml(text.replace("&", "&amp;").replace("\\", "\\" * 4).replace("\n", "&#10;"))
    return plain
