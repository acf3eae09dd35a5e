"""Stands the head that takes all the levels of a pyramid under it."""

from __future__ import annotations

from collections.abc import Sequence

from modelviz.render.picture.layout.column.assembly import column
from modelviz.render.picture.layout.column.rows import Plan
from modelviz.render.picture.layout.paths import Members
from modelviz.render.picture.layout.piece import Piece, Rect, between

_GAP = 26
_LANE = 10
_STUB = 16


def with_foot(pyramid: Piece, members: Members, foot: Sequence[str], plan: Plan) -> Piece:
    return _under_the_last_level(pyramid, members, foot, plan) or _centred(pyramid, members, foot, plan)


def _under_the_last_level(pyramid: Piece, members: Members, foot: Sequence[str], plan: Plan) -> Piece | None:
    """The lowest level goes straight down into it, and the others round that and into its side. None if they can't."""
    *upper, lowest = links = sorted(members.into[foot[0]], key=lambda link: pyramid.boxes[link.source].top)
    if not upper:
        return None
    ends = {id for link in links for id in link[:2]}
    if any(link.target != foot[0] or link.label for link in links) or not ends.isdisjoint(dict(plan.frames)):
        return None
    solids = [*pyramid.boxes.values(), *pyramid.frames.values(), *pyramid.labels.values()]
    last, starts = pyramid.boxes[lowest.source], [pyramid.boxes[link.source] for link in upper]
    x = last.centre[0]
    ways = [between((each.right, each.centre[1]), (pyramid.width, each.centre[1])) for each in starts]
    if any(way.overlaps(rect) for way in (*ways, Rect(x, last.bottom, x, pyramid.height)) for rect in solids):
        return None
    apart = _LANE * (members.paths.boxes[foot[0]].shape != "sign")
    spread = apart * (len(upper) - 1)
    piece = column(members.part(foot), plan._replace(first_height=spread + 22))
    head = piece.boxes[foot[0]]
    left = x - head.centre[0]
    if left < 0 or head.top or any(each.left > head.right for each in piece.boxes.values()):
        return None
    whole = pyramid.copy()
    whole.add(piece, left, _GAP + max(each.bottom for each in solids if each.right + _GAP > left))
    head, lane = whole.boxes[foot[0]], max(pyramid.width, left + head.right) + _STUB
    whole.routes[lowest] = [(x, last.bottom), (x, head.top)]
    for index, (link, start) in enumerate(zip(upper[::-1], starts[::-1])):
        out, y = lane + apart * index, head.centre[1] - spread // 2 + apart * index
        whole.routes[link] = [
            (start.right, start.centre[1]),
            (out, start.centre[1]),
            (out, y),
            (head.right, y),
        ]
    whole.width, whole.drift = max(whole.width, lane + spread), left + piece.axis - whole.axis
    return whole


def _centred(pyramid: Piece, members: Members, foot: Sequence[str], plan: Plan) -> Piece:
    """With room on each side for the router."""
    sources = [link.source for m in foot for link in members.into[m] if link.source in pyramid.boxes]
    before = sum(pyramid.boxes[source].centre[0] <= pyramid.axis for source in sources)
    left, right = (8 * (lines + bool(lines)) for lines in (before, len(sources) - before))
    whole, piece = Piece(axis=left + pyramid.axis), column(members.part(foot), plan)
    whole.add(pyramid, left, 0)
    x = max(0, whole.width // 2 - piece.axis)
    whole.width += right
    whole.add(piece, x, whole.height + _GAP + max(left, right))
    whole.drift = x + piece.axis - whole.axis
    return whole
