"""Packs an overview and its insets onto one page."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from modelviz.render.picture.layout.piece import Piece, Rect, between

_GAP = 22


def packed(pieces: Sequence[Piece], most: float) -> Piece:
    """Each piece as high up as there is room within the width `most`, and then as far left."""
    page = Piece(axis=pieces[0].axis)
    taken: list[Rect] = []
    for piece in pieces:
        lefts = {0.0, *(rect.right for rect in taken if rect.right + piece.width <= most)}
        tops = {0.0, *(rect.bottom for rect in taken)}
        room = Rect(0, 0, piece.width + _GAP, piece.height + _GAP)
        places = (room.moved(x, y) for y in sorted(tops) for x in sorted(lefts))
        place = next(place for place in places if not any(map(place.overlaps, taken)))
        taken += [place] if taken else _outline(piece)
        page.add(piece, *place[:2])
    return page


def _outline(overview: Piece) -> list[Rect]:
    """The room that it takes, from its left edge, so that an inset can stand in a corner that it leaves."""
    lines = (between(*ends) for route in overview.routes.values() for ends in pairwise(route))
    rects = *overview.boxes.values(), *overview.frames.values(), *overview.labels.values(), *lines
    return [Rect(0, rect.top - _GAP, rect.right + _GAP, rect.bottom + _GAP) for rect in rects]
