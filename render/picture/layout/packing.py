"""Sets an overview and its insets on one page, as panels whose edges line up."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

from modelviz.render.picture.layout.column.assembly import column
from modelviz.render.picture.layout.column.rows import Plan
from modelviz.render.picture.layout.ladder import u_of
from modelviz.render.picture.layout.paths import Members
from modelviz.render.picture.layout.piece import Piece, Rect
from modelviz.render.picture.layout.towers import towers_of
from modelviz.render.picture.layout.wrap import wrapped
from modelviz.render.picture.view import View

_GAP = 14
_LONG = 0.75
"""Of the page's height."""

_OUT_OF_ORDER = 1.2

_MOST_WIDENED, _MOST_LENGTHENED = 1.8, 1.25
"""An inset's frame grows to fill its panel, unless it would grow by more than this factor."""


class _Panels(NamedTuple):
    """One piece, or two sets of panels that stand side by side or one above the other."""

    width: float
    height: float
    halves: tuple[_Panels, _Panels] | None = None
    is_a_row: bool = False


def with_insets(
    members: Members, plan: Plan, page: tuple[float, float], arrange: Callable[[View], Piece]
) -> Piece:
    """`page` is the width and height to keep within. A long overview goes on in a second column, if that is shorter."""
    insets = [frame.id for frame in members.view.frames if frame.is_inset]
    overview = members.part(member for member in members.all if member not in insets)
    pieces = [arrange(overview)] if overview.boxes else []
    if not plan.upright:  # the overview is a strip, and the insets stand upright under it
        pieces = [piece.turned() for piece in pieces]
    pieces += (column(members.part([id]), plan._replace(upright=True)) for id in insets)
    if not plan.upright:
        return _packed(pieces, insets, page[0]).turned()
    width, height = max(page[0], *(piece.width for piece in pieces)), page[1]
    pages = [_packed(pieces, insets, width)]
    is_long = overview.boxes and pieces[0].height > _LONG * height and 2 * pieces[0].width < width
    if is_long and not (u_of(parts := Members(overview)) or towers_of(parts)):
        halves = wrapped(
            parts, column(overview, plan), 0.65 * pieces[0].height, lambda part: column(part, plan)
        )
        pages.append(_packed([halves, *pieces[1:]], insets, width))
    return min(pages, key=lambda each: (each.width > width, each.height))


def _packed(pieces: Sequence[Piece], insets: Sequence[str], most: float) -> Piece:
    """Within the width `most`. The last pieces are the `insets`, of which the later may stand under the overview."""
    most, first = max(most, *(piece.width for piece in pieces)), len(pieces) - len(insets)
    numbers = list(range(len(pieces)))
    moved = ([*numbers[:first], *numbers[at:], *numbers[first:at]] for at in numbers[first + 1 :])
    ways = [
        *_ways(pieces, numbers, most),
        *filter(_is_in_order, (w for each in moved for w in _ways(pieces, each, most))),
    ]
    places = min(ways, key=partial(_cost, most))
    page = Piece(axis=pieces[0].axis)
    for piece, frame, place in zip(pieces, [*[""] * first, *insets], places):
        piece = _filling(piece, frame, place) if frame else piece
        page.add(piece, (place.left + place.right - piece.width) // 2, place.top)
    return page


def _cost(most: float, places: list[Rect]) -> float:
    """Mostly the height. Letters that don't follow the lines of the page count against it."""
    width, height = max(place.right for place in places), max(place.bottom for place in places)
    return height * (width + most) * (1 if _is_in_order(places) else _OUT_OF_ORDER)


def _is_in_order(places: list[Rect]) -> bool:
    return all((a.top, a.left) < (b.top, b.left) for a, b in pairwise(places))


def _ways(pieces: Sequence[Piece], order: Sequence[int], most: float) -> Iterator[list[Rect]]:
    """Each piece's place, for each way to set them in this order that no other beats in both width and height."""

    @cache
    def ways(start: int, stop: int) -> list[_Panels]:
        if stop - start == 1:
            return [_Panels(pieces[order[start]].width, pieces[order[start]].height)]
        pairs = ((a, b) for at in range(start + 1, stop) for a in ways(start, at) for b in ways(at, stop))
        best: list[_Panels] = []
        for each in sorted((both for pair in pairs for both in _joined(*pair)), key=lambda each: each[:2]):
            if each.width <= most and (not best or each.height < best[-1].height):
                best.append(each)
        return best

    for panels in ways(0, len(pieces)):
        yield [place for _, place in sorted(zip(order, _places(panels, Rect(0, 0, *panels[:2]))))]


def _joined(a: _Panels, b: _Panels) -> Iterator[_Panels]:
    yield _Panels(a.width + _GAP + b.width, max(a.height, b.height), (a, b), is_a_row=True)
    yield _Panels(max(a.width, b.width), a.height + _GAP + b.height, (a, b))


def _places(panels: _Panels, room: Rect) -> Iterator[Rect]:
    """Spare width is shared out. So is spare height, unless the overview, which doesn't grow, is above."""
    if not panels.halves:
        yield room
        return
    first, second = panels.halves
    if panels.is_a_row:
        end = room.left + first.width * (room.right - room.left - _GAP) // (panels.width - _GAP)
        rooms = room._replace(right=end), room._replace(left=end + _GAP)
    else:
        share = first.height * (room.bottom - room.top - _GAP) // (panels.height - _GAP)
        end = room.top + (
            first.height if room[:2] == (0, 0) or share > _MOST_LENGTHENED * first.height else share
        )
        rooms = room._replace(bottom=end), room._replace(top=end + _GAP)
    yield from _places(first, rooms[0])
    yield from _places(second, rooms[1])


def _filling(inset: Piece, frame: str, place: Rect) -> Piece:
    width, height = place.right - place.left, place.bottom - place.top
    width = width if width <= _MOST_WIDENED * inset.width else inset.width
    height = height if height <= _MOST_LENGTHENED * inset.height else inset.height
    grown = Piece(width, height)
    grown.add(inset, (width - inset.width) // 2, 0)
    grown.frames[frame], grown.headings[frame] = Rect(0, 0, width, height), inset.headings[frame]
    return grown
