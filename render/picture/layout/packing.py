"""Sets an overview and its insets on one page, as panels whose edges line up."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from modelviz.render.picture.layout.column.assembly import column
from modelviz.render.picture.layout.column.rows import Plan
from modelviz.render.picture.layout.ladder import u_of
from modelviz.render.picture.layout.margins import Page
from modelviz.render.picture.layout.panels import MOST_LENGTHENED, Panels, ways
from modelviz.render.picture.layout.paths import Members
from modelviz.render.picture.layout.piece import Piece, Rect, between
from modelviz.render.picture.layout.towers import towers_of
from modelviz.render.picture.layout.wrap import wrapped
from modelviz.render.picture.text_metrics import NARROWEST, ROOMS
from modelviz.render.picture.view import View

_LONG = 0.75
"""Of the page's height."""

_OUT_OF_ORDER, _NARROWED, _NESTED = 1.2, 1.15, 1.15
"""By what factor a page has to be shorter to be worth each of these."""

_FULL = 0.8
"""A figure whose panels cover this share of a page's width is not worth packing more closely."""

_MOST_WIDENED = 1.8
"""An inset's frame grows to fill its panel, unless it would grow by more than this factor."""

_BESIDE_A_BOX = 24
"""The room for a link that is yet to be routed."""


Arrange: TypeAlias = Callable[[View, Plan], Piece]


def with_insets(members: Members, plan: Plan, page: Page, arrange: Arrange, inset: Arrange) -> Piece:
    """Each panel has the widest boxes that the page has room for."""
    insets = {frame.id: members.part([frame.id]) for frame in members.view.frames if frame.is_inset}
    overview = members.part(member for member in members.all if member not in insets)

    def panels(plan: Plan) -> list[Piece]:
        first = [arrange(overview, plan)] if overview.boxes else []
        first = first if plan.upright else [piece.turned() for piece in first]
        return [*first, *(inset(view, plan._replace(upright=True)) for view in insets.values())]

    widest = panels(plan)
    if not plan.upright:  # the overview is a strip, and the insets stand upright under it
        return _set(_packed([[piece] for piece in widest], len(insets), page, {}), list(insets)).turned()

    def attempts() -> Iterator[tuple[float, _Packing]]:
        """Each with what counts against it. The later ones are tried only if the best so far leaves a wish open."""
        plans, choices = [plan], [[piece] for piece in widest]
        for factor in 1, _NARROWED:
            yield factor, _packed(choices, len(insets), page, {})
            if overview.boxes:
                halves = (_in_two_columns(overview, *each, page) for each in zip(plans, choices[0]))
                if two_columns := list(filter(None, halves)):
                    yield factor, _packed([two_columns, *choices[1:]], len(insets), page, {})
            if not (any(page.excess(*best.size)) or (overview.compact and _is_sparse(widest, best, page))):
                return
            if overview.boxes:
                outlines = {piece: _outline(overview, piece) for piece in choices[0]}
                yield factor * _NESTED, _packed(choices, len(insets), page, outlines)
            if factor == 1:
                rooms = (*ROOMS, NARROWEST) if overview.compact and any(page.excess(*best.size)) else ROOMS
                plans = [plan._replace(room=room) for room in rooms if room <= plan.room]
                choices = list(map(list, zip(widest, *map(panels, plans[1:]))))

    tried = []
    for factor, packing in attempts():
        tried.append(((*page.excess(*packing.size), factor * packing.size[1]), packing))
        best = min(tried, key=lambda each: each[0])[1]
    return _set(best, list(insets))


class _Packing(NamedTuple):
    size: tuple[float, float]
    places: list[tuple[Piece, Rect]]
    """The overview's first, and then those of the insets in their order."""

    @property
    def is_in_order(self) -> bool:
        """Whether the letters follow the lines of the page."""
        return all((a.top, a.left) < (b.top, b.left) for (_, a), (_, b) in pairwise(self.places))


def _is_sparse(pieces: Sequence[Piece], packing: _Packing, page: Page) -> bool:
    height = packing.size[1]
    covered = sum(piece.width * piece.height for piece in pieces)
    return (
        height > max(page.width, *(piece.height for piece in pieces))
        and covered < _FULL * page.width * height
    )


def _in_two_columns(overview: View, plan: Plan, whole: Piece, page: Page) -> Piece | None:
    """A long overview may go on in a second column."""
    if whole.height <= _LONG * page.height or 2 * whole.width >= page.width:
        return None
    if u_of(parts := Members(overview)) or towers_of(parts):
        return None
    return wrapped(parts, column(overview, plan), 0.65 * whole.height, lambda part: column(part, plan))


def _outline(view: View, piece: Piece) -> list[Rect]:
    """What a piece covers, or may cover once all its links are routed."""
    rects = [*piece.boxes.values(), *piece.frames.values(), *piece.labels.values()]
    for link in *view.links, *view.returns:
        if link in piece.routes:
            rects += (between(a, b) for a, b in pairwise(piece.routes[link]))
        elif link.source in piece.boxes and link.target in piece.boxes:
            a, b = piece.boxes[link.source], piece.boxes[link.target]
            rects.append(Rect(*map(min, a[:2], b[:2]), *map(max, a[2:], b[2:])).inset(-_BESIDE_A_BOX))
    return rects


def _packed(
    choices: Sequence[Sequence[Piece]], insets: int, page: Page, outlines: dict[Piece, list[Rect]]
) -> _Packing:
    """Each panel's `choices` are ever narrower. Of the last, the `insets`, the later may stand under the overview."""
    most = max(page.width, *(min(piece.width for piece in each) for each in choices))
    numbers, first = list(range(len(choices))), len(choices) - insets
    moved = ([*numbers[:first], *numbers[at:], *numbers[first:at]] for at in numbers[first + 1 :])

    def packing(order: list[int], panels: Panels) -> _Packing:
        places = dict(zip(order, panels.places(Rect(0, 0, *panels[:2]))))
        return _Packing(panels[:2], [places[number] for number in numbers])

    found = []
    for order in numbers, *moved:
        for panels in ways([choices[number] for number in order], most, outlines):
            is_in_order = packing(order, panels).is_in_order
            if is_in_order or order is numbers:
                cost = panels.height * (panels.width + most) * (1 if is_in_order else _OUT_OF_ORDER)
                found.append(((max(0, panels.height - page.height), cost), order, panels))
    _, order, panels = min(found, key=lambda each: each[0])
    for pieces, (piece, _) in zip(choices, packing(order, panels).places):
        wider = (panels.replaced(piece, each) for each in pieces[: pieces.index(piece)])
        panels = next((each for each in wider if each.width <= most and each.height <= panels.height), panels)
    return packing(order, panels)


def _set(packing: _Packing, insets: Sequence[str]) -> Piece:
    page = Piece(axis=packing.places[0][0].axis)
    for (piece, place), frame in zip(packing.places, [*[""] * (len(packing.places) - len(insets)), *insets]):
        piece = _filling(piece, frame, place) if frame else piece
        page.add(piece, (place.left + place.right - piece.width) // 2, place.top)
    return page


def _filling(inset: Piece, frame: str, place: Rect) -> Piece:
    width, height = place.right - place.left, place.bottom - place.top
    width = width if width <= _MOST_WIDENED * inset.width else inset.width
    height = height if height <= MOST_LENGTHENED * inset.height else inset.height
    grown = Piece(width, height)
    grown.add(inset, (width - inset.width) // 2, 0)
    grown.frames[frame], grown.headings[frame] = Rect(0, 0, width, height), inset.headings[frame]
    return grown
