"""The ways to set pieces on a page: side by side, one above the other, or in a corner that the first leaves empty."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Literal, NamedTuple

from modelviz.render.picture.layout.piece import Piece, Point, Rect

GAP = 14
_AROUND_A_CORNER = 22

MOST_LENGTHENED = 1.25
"""An inset's frame grows to fill its panel, unless it would grow by more than this factor."""


class Panels(NamedTuple):
    """One piece, or two sets of panels."""

    width: float
    height: float
    piece: Piece | None = None
    halves: tuple[Panels, Panels] | None = None
    kind: Literal["row", "stack", "nest"] = "stack"
    offset: Point = (0, 0)
    """In a nest, from the corner of the first half to that of the second."""

    def places(self, room: Rect) -> Iterator[tuple[Piece, Rect]]:
        """Spare width is shared out. So is spare height, unless the overview, which doesn't grow, is above."""
        if not self.halves:
            assert self.piece
            yield self.piece, room
            return
        first, second = self.halves
        if self.kind == "nest":
            x, y = self.offset
            left = room.left + (room.right - room.left - self.width) // 2 + max(0, -x)
            rooms = (
                Rect(0, 0, *first[:2]).moved(left, room.top),
                Rect(0, 0, *second[:2]).moved(left + x, room.top + y),
            )
        elif self.kind == "row":
            end = room.left + first.width * (room.right - room.left - GAP) // (self.width - GAP)
            rooms = room._replace(right=end), room._replace(left=end + GAP)
        else:
            share = first.height * (room.bottom - room.top - GAP) // (self.height - GAP)
            end = room.top + (
                first.height if room[:2] == (0, 0) or share > MOST_LENGTHENED * first.height else share
            )
            rooms = room._replace(bottom=end), room._replace(top=end + GAP)
        yield from first.places(rooms[0])
        yield from second.places(rooms[1])

    def replaced(self, old: Piece, new: Piece) -> Panels:
        """A nest stays as it is, since its halves interlock."""
        if self.piece is old:
            return Panels(new.width, new.height, new)
        if not self.halves or self.kind == "nest":
            return self
        first, second = (half.replaced(old, new) for half in self.halves)
        return (_row if self.kind == "row" else _stack)(first, second)


def ways(choices: Sequence[Sequence[Piece]], most: float, outlines: dict[Piece, list[Rect]]) -> list[Panels]:
    """The ways to set one piece of each of the `choices`, in order, that no other beats in both width and height.

    `outlines` has what a piece covers, if the pieces after it may stand in its corners.
    """

    @cache
    def within(start: int, stop: int) -> list[Panels]:
        if stop - start == 1:
            return _unbeaten((Panels(each.width, each.height, each) for each in choices[start]), most)
        pairs = [(a, b) for at in range(start + 1, stop) for a in within(start, at) for b in within(at, stop)]
        found = [_stack(a, b) for a, b in pairs]
        found += (_row(a, b) for a, b in pairs if a.width + GAP + b.width <= most)
        for a, b in pairs:
            if a.piece in outlines and a.piece:
                found += _nests(a, outlines[a.piece], b, most)
        return _unbeaten(found, most)

    return within(0, len(choices))


def _unbeaten(found: Iterable[Panels], most: float) -> list[Panels]:
    best: list[Panels] = []
    for each in sorted(found, key=lambda each: each[:2]):
        if each.width <= most and (not best or each.height < best[-1].height):
            best.append(each)
    return best


def _row(a: Panels, b: Panels) -> Panels:
    return Panels(a.width + GAP + b.width, max(a.height, b.height), None, (a, b), "row")


def _stack(a: Panels, b: Panels) -> Panels:
    return Panels(max(a.width, b.width), a.height + GAP + b.height, None, (a, b))


def _nests(a: Panels, outline: list[Rect], b: Panels, most: float) -> Iterator[Panels]:
    """`b` as high as it can be in each lower corner of `a`, and in the upper right one."""
    for side in 1, -1:
        edges = [(r.right if side > 0 else a.width - r.left, r) for r in outline]
        limit = most - b.width - _AROUND_A_CORNER
        y = max((r.bottom + GAP for edge, r in edges if edge > limit), default=0)
        y = max(y, a.height - b.height)
        for top, bottom in {(y, a.height), (0, b.height + GAP)} if side > 0 else [(y, a.height)]:
            beside = [edge for edge, r in edges if r.bottom + GAP > top and r.top < bottom]
            if beside and max(beside) <= limit and (top or side > 0):
                x = max(max(beside) + _AROUND_A_CORNER, a.width - b.width)
                offset = x if side > 0 else a.width - x - b.width, top
                yield Panels(x + b.width, max(a.height, top + b.height), None, (a, b), "nest", offset)
