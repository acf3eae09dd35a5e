"""The shapes and text of a picture, which SVG, PNG and PDF all paint as they are."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, TypeAlias

from modelviz.render.picture.layout.column.rows import PADDING, RIM, SIGN, heading_of
from modelviz.render.picture.layout.margins import MARGIN, SAMPLE, Margin, above, below
from modelviz.render.picture.layout.piece import Point, Rect
from modelviz.render.picture.layout.placing import Layout
from modelviz.render.picture.text_metrics import Line, Wrapping, lines_of, width_of
from modelviz.render.picture.theme import STRONG, Colour, ink_of, surface_of
from modelviz.render.picture.view import Box, Frame, Link, View

Dash: TypeAlias = Literal["solid", "dashed", "dotted"]

_BEND = 9
_HEAD = (7, 3.5)
"""An arrowhead's length and half its width."""


class Pen(NamedTuple):
    colour: Colour
    width: float = 1
    dash: Dash = "solid"


class Card(NamedTuple):
    """A rectangle with round corners."""

    rect: Rect
    radius: float
    fill: Colour
    pen: Pen


class Stroke(NamedTuple):
    """A line through points, which bends smoothly at each."""

    points: list[Point]
    pen: Pen


class Polygon(NamedTuple):
    points: list[Point]
    fill: Colour


class Text(NamedTuple):
    """`x` is its left end if it is flush, and else its middle. `y` is the middle of its line."""

    line: Line
    x: float
    y: float
    flush: bool = False


Mark: TypeAlias = Card | Stroke | Polygon | Text


class Figure(NamedTuple):
    """The marks that make one thing."""

    kind: str
    about: dict[str, str]
    tooltip: str
    marks: list[Mark]


def scene(view: View, layout: Layout) -> Iterator[Figure]:
    """From the back to the front."""
    inner: dict[str | None, bool] = {None: True}
    for frame in view.frames:
        inner[frame.id] = not inner[frame.parent]
        surface = "inner" if inner[frame.id] else "frame"
        pen = Pen(f"{surface}-outline", 1.5 if frame.copies > 1 else 1)
        card = Card(layout.frames[frame.id], 10, f"{surface}-fill", pen)
        heading = _flush(heading_of(frame), *layout.headings[frame.id][:2])
        edges = _stack_edges(card.rect, pen) if frame.stacked else ()
        yield Figure("cluster", {"id": frame.id}, frame.tooltip, [card, *edges, *heading])
    forks = {box.id for box in view.boxes if box.shape == "fork"}
    labels = dict(layout.labels)
    for link in sorted(view.links, key=lambda link: link.faulty):
        marks = _arrow(
            link, layout.routes[link], link.target not in forks, link.source in layout.between_arms
        )
        if label := labels.pop((link.source, link.label), None):
            marks.append(Text(Line(link.label, "detail", "muted"), *label.centre))
        tooltip = link.template + ("" if link.gradient else ", no gradient")
        yield Figure("edge", {"source": link.source, "target": link.target}, tooltip, marks)
    for link in filter(layout.routes.__contains__, view.returns):
        marks = _arrow(link, layout.routes[link], head=True, colour="tag")
        if label := labels.pop((link.source, link.label), None):
            marks.append(Text(Line(link.label, "detail", "tag"), *label.centre))
        yield Figure("edge", {"source": link.source, "target": link.target}, link.template, marks)
    for box in view.boxes:
        if box.id not in forks:
            said = [f"{message.severity}: {message.text}" for message in box.messages]
            marks = list(_box(box, layout.boxes[box.id], layout.words.get(box.id)))
            yield Figure(
                f"node {box.severity or ''}".strip(), {"id": box.id}, "\n".join([box.tooltip, *said]), marks
            )
    room = layout.width - 2 * MARGIN + 1
    if view.heading:
        yield Figure("heading", {}, "", list(_margin(above(view, room), MARGIN)))
    if view.messages or view.legend:
        foot = below(view, room)
        for kind in "messages", "legend":
            if words := [each for each in foot.words if (each.key is None) == (kind == "messages")]:
                yield Figure(kind, {}, "", list(_margin(foot._replace(words=words), layout.foot)))


def _stack_edges(rect: Rect, pen: Pen) -> Iterator[Stroke]:
    """The edges of the copies that lie behind a frame."""
    for by in 3, 6:
        right, bottom = rect.right + by, rect.bottom + by
        yield Stroke(
            [(right, rect.top + 8 + by), (right, bottom), (rect.left + 8 + by, bottom)], pen._replace(width=1)
        )


def _margin(margin: Margin, top: float) -> Iterator[Mark]:
    for line, x, y, key in margin.words:
        x, y = x + MARGIN, y + top
        place = Rect(x - SAMPLE, y - 8, x - 6, y + 8)
        match key and key.sample:
            case Box(shape="sign") as sign:
                yield from _box(sign, Rect(x - 26, y - 9, x - 8, y + 9))
            case Box() as box:
                yield from _outline(box, place, 4)
            case Frame():
                yield Card(place, 4, "frame-fill", Pen("frame-outline", 1.5))
            case Link() as link:
                yield from _arrow(link, [(place.left, y), (place.right, y)], head=True)
        yield Text(line, x, y, True)


def bends(points: list[Point]) -> Iterator[tuple[Point, Point, Point]]:
    """For each corner of a line: where its bend begins, the corner, and where the bend ends."""
    for before, corner, after in zip(points, points[1:], points[2:]):
        radius = min(
            _BEND, _distance(before, corner) / (1 if before is points[0] else 2), _distance(corner, after) / 2
        )
        yield _towards(corner, before, radius), corner, _towards(corner, after, radius)


def _flush(lines: Iterable[Line], x: float, y: float) -> Iterator[Text]:
    for line in lines:
        yield Text(line, x, y + line.height / 2, True)
        y += line.height


def _box(box: Box, rect: Rect, words: Wrapping | None = None) -> Iterator[Mark]:
    severity = box.severity
    surface = surface_of(box)
    corner = rect.left + 2, rect.top + 2
    if box.shape == "sign":
        pen = Pen(f"{surface}-outline", 2 if surface in STRONG else 1.25)
        yield Card(rect, (rect.bottom - rect.top) / 2, f"{surface}-fill", pen)
        x, y = rect.centre
        yield Text(Line(box.title, "sign"), rect.left + SIGN / 2 + 1 if box.aside else x, y)
        if box.aside:
            yield Text(Line(box.aside, "title"), rect.left + SIGN - 1, y, True)
        corner = rect.left - 2, rect.top - 3
    else:
        *behind, face = _outline(box, rect, 7)
        yield from (*behind, face)
        yield from _words(lines_of(*words or Wrapping(box)), face.rect, f"{surface}-outline")
    if severity in ("error", "warning"):
        yield from _badge(severity, *corner)


def _outline(box: Box, rect: Rect, radius: int) -> Iterator[Card]:
    """The cards of a box, of which the last holds its words."""
    surface = surface_of(box)
    fill, pen = f"{surface}-fill", Pen(f"{surface}-outline")
    if box.stacked:
        face = rect._replace(right=rect.right - 6, bottom=rect.bottom - 6)
        yield from (Card(face.moved(by, by), radius, fill, pen) for by in (6, 3))
        rect = face
    elif box.shape == "block":  # a second card shows that there is more behind it
        yield Card(
            Rect(rect.left + radius, rect.top + radius, rect.right - radius, rect.bottom), radius, fill, pen
        )
        rect = rect._replace(bottom=rect.bottom - RIM - 1)
    if box.output:
        yield Card(rect, radius + RIM, "paper", pen)
        rect = rect.inset(RIM)
    if surface in STRONG:
        pen = pen._replace(width=2)
    elif box.cause:
        pen = Pen("error-outline", 1.5, "dashed")
    elif box.unchecked:
        pen = pen._replace(width=1.5, dash="dotted")
    yield Card(rect, radius, fill, pen)


def _words(lines: list[Line], rect: Rect, rule: Colour) -> Iterator[Mark]:
    sentences = [line for line in lines if line.prose]
    x, y = rect.centre
    y -= (sum(line.height for line in lines) + (7 if sentences else 0)) / 2
    for line in lines:
        if line.aside:
            left = x - line.width / 2
            yield Text(line._replace(aside=""), left, y + line.height / 2, True)
            start = left + line.width - width_of(line.aside, "detail")
            yield Text(Line(line.aside, "detail", "muted"), start, y + line.height / 2 + 0.68, True)
        elif not line.prose:
            yield Text(line, x, y + line.height / 2)
        y += 0 if line.prose else line.height
    if sentences:
        left, right = rect.left + PADDING[0], rect.right - PADDING[0]
        yield Stroke([(left, y + 3), (right, y + 3)], Pen(rule, 0.5))
        yield from _flush(sentences, left, y + 7)


def _badge(severity: str, x: float, y: float) -> Iterator[Mark]:
    """A cross in a disc, or an exclamation mark in a triangle, for those who don't see the colour."""
    colour, pen = f"{severity}-outline", Pen("paper", 1.75)
    if severity == "error":
        yield Card(Rect(x, y, x, y).inset(-8), 8, colour, Pen(colour))
        yield Stroke([(x - 3.2, y - 3.2), (x + 3.2, y + 3.2)], pen)
        yield Stroke([(x - 3.2, y + 3.2), (x + 3.2, y - 3.2)], pen)
    else:
        yield Polygon([(x, y - 10), (x + 10, y + 8), (x - 10, y + 8)], colour)
        yield Stroke([(x, y - 3.5), (x, y + 2.5)], pen)
        yield Stroke([(x, y + 4), (x, y + 6)], pen)


def _arrow(link: Link, route: list[Point], head: bool, fine: bool = False, colour: Colour = "") -> list[Mark]:
    pen = Pen(
        colour or ink_of(link),
        2 if link.faulty or link.warned else 1.25,
        "solid" if link.gradient else "dashed",
    )
    if fine and pen.colour == "line":
        pen = pen._replace(colour="blue-outline", width=0.75)
    if not head:
        return [Stroke(route, pen)]
    length, half = (size * (1.2 if link.faulty else 1) for size in _HEAD)
    tip = _towards(route[-1], route[-2], 0.5)
    x, y = base = _towards(tip, route[-2], length)
    across = (half, 0) if x == tip[0] else (0, half)
    corners = [tip, (x + across[0], y + across[1]), (x - across[0], y - across[1])]
    return [Stroke([*route[:-1], _towards(base, tip, 1)], pen), Polygon(corners, pen.colour)]


def _distance(a: Point, b: Point) -> float:
    return abs(a[0] - b[0]) + abs(a[1] - b[1])


def _towards(start: Point, end: Point, by: float) -> Point:
    share = by / (_distance(start, end) or 1)
    return start[0] + (end[0] - start[0]) * share, start[1] + (end[1] - start[1]) * share
