"""A part of a picture whose boxes have their places. Pieces are put together into larger ones.

A piece speaks of a top-down picture: x runs across the flow and y along it. A left-right picture is the same
piece, turned at the end.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from modelviz.render.picture.text_metrics import Wrapping
from modelviz.render.picture.view import Link

Point: TypeAlias = tuple[float, float]

Value: TypeAlias = tuple[str, str]
"""A box, and the label of one of its outputs."""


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

    def turned(self) -> Rect:
        return Rect(self.top, self.left, self.bottom, self.right)

    def overlaps(self, other: Rect) -> bool:
        sideways = self.left < other.right and other.left < self.right
        return sideways and self.top < other.bottom and other.top < self.bottom


def between(a: Point, b: Point) -> Rect:
    return Rect(min(a[0], b[0]), min(a[1], b[1]), max(a[0], b[0]), max(a[1], b[1]))


@dataclass(eq=False, repr=False)
class Piece:
    width: float = 0
    height: float = 0
    axis: float = 0
    """The x of its main path."""
    boxes: dict[str, Rect] = field(default_factory=dict)
    frames: dict[str, Rect] = field(default_factory=dict)
    headings: dict[str, Rect] = field(default_factory=dict)
    """The place of each frame's title."""
    routes: dict[Link, list[Point]] = field(default_factory=dict)
    """The corners of each link, from its source to its target. Links between pieces have none yet."""
    labels: dict[Value, Rect] = field(default_factory=dict)
    words: dict[str, Wrapping] = field(default_factory=dict)
    backwards: set[str] = field(default_factory=set)
    """The boxes through which values flow up, as on the right of a U."""
    between_arms: set[str] = field(default_factory=set)
    """The boxes that feed several levels of a U."""
    drift: float = 0
    """How far from the axis its main path ends, as it does in the last of several rows."""
    broken: int = 0
    """How many values go from one of its wrapped rows to another."""

    is_torn: bool = False
    """One of its frames goes on in a second row."""

    def add(self, other: Piece, x: float, y: float) -> None:
        """Put `other` here with its corner at (x, y), and grow to hold it."""
        self._take(other, lambda point: (point[0] + x, point[1] + y))
        self.width, self.height = max(self.width, x + other.width), max(self.height, y + other.height)

    def copy(self) -> Piece:
        return Piece(**{name: copy(value) for name, value in vars(self).items()})

    def upside_down(self) -> Piece:
        piece = Piece(self.width, self.height, self.axis)
        piece._take(self, lambda point: (point[0], self.height - point[1]))
        piece.backwards ^= set(self.boxes)
        return piece

    def stretched(self, below: float, by: float) -> Piece:
        """With all that is `below` moved down. Lines and frames grow, and it stays as it is if a box would."""
        solids = (*self.boxes.values(), *self.headings.values(), *self.labels.values())
        if any(rect.top <= below < rect.bottom for rect in solids):
            return self
        piece = Piece(self.width, self.height + by, self.axis)
        piece._take(self, lambda point: (point[0], point[1] + by * (point[1] > below)))
        return piece

    def turned(self) -> Piece:
        piece = Piece(self.height, self.width)
        piece._take(self, lambda point: (point[1], point[0]))
        return piece

    def _take(self, other: Piece, move: Callable[[Point], Point]) -> None:
        def moved(rect: Rect) -> Rect:
            return between(move(rect[:2]), move(rect[2:]))

        self.boxes.update((id, moved(rect)) for id, rect in other.boxes.items())
        self.frames.update((id, moved(rect)) for id, rect in other.frames.items())
        self.headings.update((id, moved(rect)) for id, rect in other.headings.items())
        self.labels.update((value, moved(rect)) for value, rect in other.labels.items())
        self.routes.update((link, list(map(move, route))) for link, route in other.routes.items())
        self.words |= other.words
        self.backwards |= other.backwards
        self.between_arms |= other.between_arms
        self.broken += other.broken
        self.is_torn |= other.is_torn
