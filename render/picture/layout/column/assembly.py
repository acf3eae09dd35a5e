"""Puts a column together. Links turn at right angles and only between rows, so none goes through a box."""

from __future__ import annotations

from functools import lru_cache

from modelviz.render.picture.layout.column.columns import Columns
from modelviz.render.picture.layout.column.heights import TRACK, Heights
from modelviz.render.picture.layout.column.rows import Plan, Rows, heading_size
from modelviz.render.picture.layout.column.wires import Wires
from modelviz.render.picture.layout.paths import MOST_REMEMBERED
from modelviz.render.picture.layout.piece import Piece, Point, Rect, Value
from modelviz.render.picture.text_metrics import width_of
from modelviz.render.picture.view import Frame, Link, View


def column(view: View, plan: Plan) -> Piece:
    """The caller may change the piece."""
    if plan.frames or len(view.boxes) > MOST_REMEMBERED:
        return _column(view, plan)
    return _remembered(view, plan).copy()


def _column(view: View, plan: Plan) -> Piece:
    while True:
        assembly = _Assembly(view, plan)
        piece = assembly.piece()
        if assembly.crowded <= plan.widened:
            return piece
        plan = plan._replace(widened=plan.widened | assembly.crowded)


_remembered = lru_cache(maxsize=256)(_column)


class _Assembly:
    def __init__(self, view: View, plan: Plan) -> None:
        self.view = view
        self.upright = plan.upright
        self.rows = Rows(view, plan)
        self.columns = Columns(self.rows)
        self.wires = Wires(self.columns)
        self.heights = Heights(self.columns, self.wires)
        self.left, self.right = self.columns.sides[None]
        self.crowded: set[str] = set()
        """The frames in which no place is clear for the heading."""

    def piece(self) -> Piece:
        piece = Piece(self.right - self.left, self.heights.total, -self.left)
        piece.words = self.rows.words
        piece.drift = sum(self.columns.slots[id].drift for id in self.rows.main)
        for id, slot in self.columns.slots.items():
            half = Rect(-slot.width / 2, -slot.height / 2, slot.width / 2, slot.height / 2)
            piece.boxes[id] = half.moved(
                slot.x + slot.shift - self.left, self.heights.centres[slot.row] + slot.sink
            )
        trunks = {value: self._trunk(value) for value in self.columns.lanes}
        piece.routes = {link: self._route(link, trunks[link.source, link.label]) for link in self.view.links}
        piece.labels = {value: self._label(value) for value in self.columns.lanes if value[1]}
        uprights = {
            (a[0], min(a[1], b[1]), max(a[1], b[1]))
            for route in (piece.routes.values() if self.view.frames and self.upright else ())
            for a, b in zip(route, route[1:])
            if a[0] == b[0]
        }
        for frame in self.view.frames:
            (left, right), (top, bottom) = self.columns.sides[frame.id], self.heights.frames[frame.id]
            rect = piece.frames[frame.id] = Rect(left - self.left, top, right - self.left, bottom)
            heading = _heading(frame, rect if self.upright else rect.turned(), uprights)
            if self.upright and heading.right >= rect.right:
                self.crowded.add(frame.id)
            piece.headings[frame.id] = heading if self.upright else heading.turned()
        return piece

    def _track(self, value: Value, row: int) -> int:
        return self.heights.tracks[row] + TRACK * self.wires.tracks[value, row]

    def _start(self, value: Value) -> tuple[int, int]:
        slot = self.columns.slots[value[0]]
        return self.wires.xs[value][0], self.heights.centres[slot.row] + slot.sink + slot.height // 2

    def _trunk(self, value: Value) -> list[tuple[int, int, int]]:
        """The corners of a value's lane, each with the row that it lies below."""
        xs, first = self.wires.xs[value], self.rows.row[value[0]]
        moves = ((row, a, b) for row, (a, b) in enumerate(zip(xs, xs[1:]), first) if a != b)
        return [(row, x, self._track(value, row)) for row, a, b in moves for x in (a, b)]

    def _route(self, link: Link, trunk: list[tuple[int, int, int]]) -> list[Point]:
        value, slot = (link.source, link.label), self.columns.slots[link.target]
        points = [self._start(value), *((x, y) for row, x, y in trunk if row < slot.row - 1)]
        if value in self.wires.sideways:
            source, x = self.columns.slots[link.source], points[0][0]
            y = self.heights.centres[source.row]
            points[:1] = (source.x + (source.width if x > source.x else -source.width) // 2, y), (x, y)
        x, (port, sideways, drop) = points[-1][0], self.wires.arrivals[value, link.target]
        centre = self.heights.centres[slot.row] + slot.sink
        if x != port:
            points += [(x, self._track(value, slot.row - 1)), (port, self._track(value, slot.row - 1))]
        if sideways:
            edge = slot.x + (slot.width if port > slot.x else -slot.width) // 2
            points += [(port, centre + drop), (edge, centre + drop)]
        else:
            points.append((port, centre - slot.height // 2))
        return [(x - self.left, y) for x, y in points]

    def _label(self, value: Value) -> Rect:
        x, y = self._start(value)
        x -= self.left
        width = width_of(value[1], "detail")
        if not self.upright:
            return Rect(x - 15, y + 6, x - 1, y + 6 + width)
        left = x - 5 - width if value in self.wires.label_before else x + 5
        return Rect(left, y + 3, left + width, y + 17)


def _heading(of: Frame, frame: Rect, uprights: set[tuple[float, float, float]]) -> Rect:
    """The leftmost place at the top of a frame that no line runs through."""
    width, height = heading_size(of)
    left, top = frame.left + 10, frame.top + 6
    for x in sorted(x for x, start, end in uprights if start < top + height and end > top and x > frame.left):
        if x > left + width + 2:
            break
        left = x + 8
    return Rect(left, top, left + width, top + height)
