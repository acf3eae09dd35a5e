"""Gives a view's boxes, frames and links their places, in px.

Sizes come from `lettering` and never from the machine's fonts. Graphviz orders the rows and spaces them
sideways. Links then run straight and turn at right angles, only between rows, so none goes backwards or
through a box.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple, TypeAlias

from modelviz.render.picture.layout.columns import FRAME_PADDING, SPACING, Columns, Value
from modelviz.render.picture.layout.heights import TRACK, Heights
from modelviz.render.picture.layout.rows import SIGN, Rows, heading_size
from modelviz.render.picture.layout.wires import Wires
from modelviz.render.picture.text_metrics import message_lines, width_of
from modelviz.render.picture.view import Direction, Link, View

Point: TypeAlias = tuple[float, float]

MARGIN = 14


class Rect(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @property
    def centre(self) -> Point:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    def inset(self, by: float) -> Rect:
        return Rect(self.left + by, self.top + by, self.right - by, self.bottom - by)

    def moved(self, x: float, y: float) -> Rect:
        return Rect(self.left + x, self.top + y, self.right + x, self.bottom + y)


class Layout(NamedTuple):
    width: int
    height: int
    boxes: dict[str, Rect]
    frames: dict[str, Rect]
    headings: dict[str, Rect]
    """The place of each frame's title."""
    routes: dict[Link, list[Point]]
    """The corners of each link, from its source to its target."""
    labels: dict[Value, Rect]
    messages: Point
    """Where the view's own messages begin."""


def lay_out(view: View, direction: Direction) -> Layout:
    return _Assembly(view, direction == "top-down").layout()


def rough_size(view: View) -> tuple[int, int]:
    """About how wide and high it is top-down, without Graphviz, so that every machine folds alike."""
    rows = Rows(view)
    turns = [0] * rows.count
    for source, uses in Counter(link.source for link in view.links).items():
        turns[rows.row[source]] += uses > 1
    for id, sources in rows.sources.items():
        turns[rows.row[id] - 1] += max(0, len(sources) - 1 - (rows.boxes[id].shape == "sign"))
    return _rough_width(rows) + 2 * MARGIN, Heights(rows, turns).total + 2 * MARGIN


def _rough_width(rows: Rows) -> int:
    """The width with the main path straight, and all else to the right of it."""
    reach = {id: (width // 2, width // 2) for id, (width, _) in rows.sizes.items()}
    members: dict[str | None, list[str]] = {None: [], **{frame.id: [] for frame in rows.view.frames}}
    for box in rows.view.boxes:
        members[box.frame].append(box.id)
    for frame in rows.view.frames:
        members[frame.parent].append(frame.id)
    main = {each for id in rows.main for each in (id, *rows.around[id])}
    lanes = Counter(row for passed in rows.lanes().values() for row in passed)
    headings = {frame.id: heading_size(frame)[0] + 8 for frame in rows.view.frames}
    for container, inside in reversed(members.items()):
        left = max((reach[id][0] for id in inside if id in main), default=0)
        right: Counter[int] = Counter()
        for id in inside:
            for row in range(rows.row[id], rows.last_row(id) + 1):
                passing = lanes.pop(row, 0) * (SPACING + 2)
                right[row] += passing + (reach[id][1] if id in main else sum(reach[id]) + SPACING)
        widest = max(right.values(), default=0)
        if container is not None:
            reach[container] = max(left, headings[container]) + FRAME_PADDING, widest + FRAME_PADDING
    return left + widest


def effort(view: View) -> int:
    """The number of places that Graphviz must find: one for each box, and for each row that a value passes."""
    return len(view.boxes) + sum(map(len, Rows(view).lanes().values()))


class _Assembly:
    def __init__(self, view: View, upright: bool) -> None:
        self.view = view
        self.upright = upright
        self.rows = Rows(view, upright)
        self.columns = Columns(self.rows)
        self.wires = Wires(self.columns)
        self.heights = Heights(self.rows, self.wires.track_counts)
        self.sides = self._frame_sides()
        self.left, self.right = self.sides.pop(None, (0, 0))

    def layout(self) -> Layout:
        boxes = {}
        for id, slot in self.columns.slots.items():
            x, y = slot.x, self.heights.centres[slot.row]
            boxes[id] = self._rect(
                x - slot.width / 2, y - slot.height / 2, x + slot.width / 2, y + slot.height / 2
            )
        frames = {}
        for frame in self.view.frames:
            (left, right), (top, bottom) = self.sides[frame.id], self.heights.frames[frame.id]
            frames[frame.id] = self._rect(left, top, right, bottom)
        trunks = {value: self._trunk(value) for value in self.columns.lanes}
        routes = {link: self._route(link, trunks[link.source, link.label]) for link in self.view.links}
        uprights = {
            (a[0], min(a[1], b[1]), max(a[1], b[1]))
            for route in routes.values()
            for a, b in zip(route, route[1:])
            if a[0] == b[0]
        }
        headings = {f.id: _heading(frames[f.id], *heading_size(f), uprights) for f in self.view.frames}
        labels = {value: self._label(value) for value in self.columns.lanes if value[1]}
        far, low = self._point(self.right, self.heights.total)
        lines = list(message_lines(self.view.messages))
        start = low + MARGIN * bool(lines and boxes)
        width = max([far, *(MARGIN + line.width for line in lines)]) + MARGIN
        height = start + sum(line.height for line in lines) + MARGIN
        return Layout(round(width), round(height), boxes, frames, headings, routes, labels, (MARGIN, start))

    def _frame_sides(self) -> dict[str | None, tuple[int, int]]:
        """How far each frame reaches to the left and right. None is the whole picture."""
        sides: dict[str | None, tuple[int, int]] = {}

        def include(frame: str | None, left: int, right: int) -> None:
            old = sides.get(frame, (left, right))
            sides[frame] = min(old[0], left), max(old[1], right)

        for slot in self.columns.all:
            include(slot.frame, slot.x - max(slot.room // 2, slot.heading), slot.x + slot.room // 2)
        for frame in reversed(self.view.frames):
            left, right = sides[frame.id]
            heading = 0 if self.upright else heading_size(frame)[1] - 2
            sides[frame.id] = left - FRAME_PADDING - heading, right + FRAME_PADDING
            include(frame.parent, *sides[frame.id])
        return sides

    def _point(self, x: float, y: float) -> Point:
        x, y = x - self.left + MARGIN, y + MARGIN
        return (x, y) if self.upright else (y, x)

    def _rect(self, left: float, top: float, right: float, bottom: float) -> Rect:
        return Rect(*self._point(left, top), *self._point(right, bottom))

    def _track(self, value: Value, row: int) -> int:
        return self.heights.tracks[row] + TRACK * self.wires.tracks[value, row]

    def _start(self, value: Value) -> tuple[int, int]:
        slot = self.columns.slots[value[0]]
        return self.wires.xs[value][0], self.heights.centres[slot.row] + slot.height // 2

    def _trunk(self, value: Value) -> list[tuple[int, int, int]]:
        """The corners of a value's lane, each with the row that it lies below."""
        xs, first = self.wires.xs[value], self.rows.row[value[0]]
        moves = ((row, a, b) for row, (a, b) in enumerate(zip(xs, xs[1:]), first) if a != b)
        return [(row, x, self._track(value, row)) for row, a, b in moves for x in (a, b)]

    def _route(self, link: Link, trunk: list[tuple[int, int, int]]) -> list[Point]:
        value, slot = (link.source, link.label), self.columns.slots[link.target]
        points = [self._start(value), *((x, y) for row, x, y in trunk if row < slot.row - 1)]
        x, (port, sideways) = points[-1][0], self.wires.arrivals[value, link.target]
        centre = self.heights.centres[slot.row]
        if x != port:
            points += [(x, self._track(value, slot.row - 1)), (port, self._track(value, slot.row - 1))]
        if sideways:
            points += [(x, centre), (slot.x + (SIGN if x > slot.x else -SIGN) // 2, centre)]
        else:
            points.append((port, centre - slot.height // 2))
        return [self._point(*point) for point in points]

    def _label(self, value: Value) -> Rect:
        x, y = self._point(*self._start(value))
        width = width_of(value[1], "detail")
        if not self.upright:
            return Rect(x + 6, y - 15, x + 6 + width, y - 1)
        left = x - 5 - width if value in self.wires.label_before else x + 5
        return Rect(left, y + 3, left + width, y + 17)


def _heading(frame: Rect, width: int, height: int, uprights: set[tuple[float, float, float]]) -> Rect:
    """The leftmost place at the top of a frame that no line runs through."""
    left, top = frame.left + 10, frame.top + 6
    for x in sorted(x for x, start, end in uprights if start < top + height and end > top and x > frame.left):
        if x > left + width + 2:
            break
        left = x + 8
    left = left if left + width < frame.right else frame.left + 10
    return Rect(left, top, left + width, top + height)
