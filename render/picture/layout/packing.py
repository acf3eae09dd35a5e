"""Packs an overview and its insets onto one page."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise

from modelviz.render.picture.layout.column.assembly import column
from modelviz.render.picture.layout.column.rows import Plan
from modelviz.render.picture.layout.ladder import u_of
from modelviz.render.picture.layout.paths import Members
from modelviz.render.picture.layout.piece import Piece, Rect, between
from modelviz.render.picture.layout.towers import towers_of
from modelviz.render.picture.layout.wrap import wrapped
from modelviz.render.picture.view import View

_GAP = 22
_LONG = 0.75
"""Of the page's height."""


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
        return _packed(pieces, *page).turned()
    width, height = max(page[0], *(piece.width for piece in pieces)), page[1]
    pages = [_packed(pieces, width, height)]
    is_long = overview.boxes and pieces[0].height > _LONG * height and 2 * pieces[0].width < width
    if is_long and not (u_of(parts := Members(overview)) or towers_of(parts)):
        halves = wrapped(
            parts, column(overview, plan), 0.65 * pieces[0].height, lambda part: column(part, plan)
        )
        pages.append(_packed([halves, *pieces[1:]], width, height))
    return min(pages, key=lambda each: (each.width > width, each.height))


def _packed(pieces: Sequence[Piece], most: float, tallest: float) -> Piece:
    """Within the width `most`. The insets stand in the order of their letters, if that is no taller than `tallest`."""
    tight = _places(pieces, most, _outline(pieces[0]))
    beneath = _places(pieces, most, [Rect(0, 0, most, pieces[0].height + _GAP)])
    is_better = not is_in_order(tight[1:]) and is_in_order(beneath[1:]) and beneath[-1].bottom <= tallest
    places = beneath if is_better else tight
    page, right = Piece(axis=pieces[0].axis), max(place.right for place in places)
    for piece, place in zip(pieces, places):
        is_alone = sum(each.top < place.bottom and place.top < each.bottom for each in places) == 1
        page.add(piece, (right - place.right + place.left) // 2 if is_alone else place.left, place.top)
    return page


def _places(pieces: Sequence[Piece], most: float, taken: list[Rect]) -> list[Rect]:
    """Each inset goes as high up as there is room, and then as far left. The overview has `taken` its own."""
    places = [Rect(0, 0, pieces[0].width + _GAP, pieces[0].height + _GAP)]
    for piece in pieces[1:]:
        lefts = {0.0, *(rect.right for rect in taken if rect.right + piece.width <= most)}
        tops = {0.0, *(rect.bottom for rect in taken)}
        room = Rect(0, 0, piece.width + _GAP, piece.height + _GAP)
        free = (room.moved(x, y) for y in sorted(tops) for x in sorted(lefts))
        places.append(next(place for place in free if not any(map(place.overlaps, taken))))
        taken = [*taken, places[-1]]
    return places


def is_in_order(insets: list[Rect]) -> bool:
    """Whether each stands below the one before it, or to its right."""
    return all(b.top >= a.centre[1] or b.left >= a.right for a, b in pairwise(insets))


def _outline(overview: Piece) -> list[Rect]:
    """The room that it takes, from its left edge, so that an inset can stand in a corner that it leaves."""
    lines = (between(*ends) for route in overview.routes.values() for ends in pairwise(route))
    rects = *overview.boxes.values(), *overview.frames.values(), *overview.labels.values(), *lines
    return [Rect(0, rect.top - _GAP, rect.right + _GAP, rect.bottom + _GAP) for rect in rects]
