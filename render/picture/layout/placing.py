"""Gives a view's boxes, frames and links their places, in px.

Sizes come from `text_metrics` and never from the machine's fonts, so every machine lays a view out alike. A view
is one column, or several columns put together as a U, as towers or as wrapped rows.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from functools import cache
from itertools import islice
from math import inf
from typing import NamedTuple

from modelviz.render.picture.layout.column.assembly import column
from modelviz.render.picture.layout.column.columns import LOOP_ROOM
from modelviz.render.picture.layout.column.rows import Plan, Rows, heading_size
from modelviz.render.picture.layout.ladder import has_a_u, ladder, u_of
from modelviz.render.picture.layout.margins import MARGIN, Page, above, below
from modelviz.render.picture.layout.paths import Members
from modelviz.render.picture.layout.piece import Piece, Point, Rect, Value
from modelviz.render.picture.layout.towers import side_by_side, towers_of
from modelviz.render.picture.layout.wrap import TURNS, wrapped
from modelviz.render.picture.text_metrics import NARROWEST, ROOMS, Wrapping
from modelviz.render.picture.view import LEGIBLE_WIDTH, Box, Frame, Link, Options, View

_MOST_IN_A_FIGURE = 300
"""A view of more boxes is no figure any more, and is not searched for a U or towers."""

_LEAST_SCALE = 0.8
"""A picture that would have to shrink further to fit its width puts its boxes in single file."""

DETAILED_HEIGHT, COMPACT_HEIGHT = 2000, 1100
PAPER_HEIGHT = 1020
"""9 inches, at the scale of `LEGIBLE_WIDTH`."""
_LONGEST_COLUMN = COMPACT_HEIGHT - 2 * MARGIN

_MOST_ENTERING_A_U = 2
"""More values would have to go round its arms to reach their levels."""

_PADDING = 14
_CLEAR = 8
"""Between a line and the border of the page."""


class Layout(NamedTuple):
    width: int
    height: int
    boxes: dict[str, Rect]
    frames: dict[str, Rect]
    headings: dict[str, Rect]
    routes: dict[Link, list[Point]]
    labels: dict[Value, Rect]
    words: dict[str, Wrapping]
    foot: float
    """Where the messages and the legend begin."""
    scale: float = 1
    """Below 1 if even the narrowest layout is wider than was asked, and has to shrink."""
    between_arms: Collection[str] = ()
    """The boxes that feed several levels of a U. Their links are fine, so that the skips stand out."""


def lay_out(view: View, options: Options) -> Layout:
    """The first layout that fits the width, or else the one that has to shrink least."""
    most = options.most_width
    tried: list[tuple[Plan, Piece]] = []
    least = _LEAST_SCALE
    for plan, piece in _best_first(view, options):
        if plan.single_file and view.compact:  # on a page, a tall one shrinks too
            least = min(least, PAPER_HEIGHT / (piece.height or 1))
        if piece.width + 2 * MARGIN > most:
            tried.append((plan, piece))
        elif plan.single_file and any(each.width * least < most for _, each in tried):
            break
        elif layout := _finished(view, piece, plan, most):
            return layout
    tried.sort(key=lambda each: each[1].width)
    tried.sort(key=lambda each: each[0].single_file and tried[1:] != [] and tried[1][1].width * least < most)
    layouts = (_finished(view, piece, plan, most) for plan, piece in tried)
    return next(filter(None, layouts), None) or plain_layout(view, options.direction == "top-down", most)


def breaks(view: View, options: Options) -> int:
    """How many values go from one wrapped row to another."""
    return next(_best_first(view, options))[1].broken


def tears_a_block(view: View, options: Options) -> bool:
    """Whether a left-right picture has to break a row inside a frame."""
    return options.direction == "left-right" and next(_best_first(view, options))[1].is_torn


def _best_first(view: View, options: Options) -> Iterator[tuple[Plan, Piece]]:
    attempts = _attempts(view, options, in_columns=True)
    if options.direction == "left-right" and len(view.boxes) <= _MOST_IN_A_FIGURE:
        rows = islice(attempts, len(ROOMS) if view.compact else 2)
        yield from sorted(rows, key=lambda each: _untidiness(view, *each))
    yield from attempts


def _untidiness(view: View, plan: Plan, piece: Piece) -> tuple[bool, bool, float]:
    """Narrower boxes are worth their extra lines where they save breaking frames and residuals across rows."""
    too_tall = view.compact and piece.height > _LONGEST_COLUMN
    is_torn = piece.is_torn and any(
        frame.is_inset for frame in view.frames
    )  # insets are there to prevent that
    return too_tall, is_torn, (piece.height + 60 * piece.broken) * (1 + 0.08 * ROOMS.index(plan.room))


def plain_layout(view: View, upright: bool, most: float = float("inf")) -> Layout:
    """One column, in which every link goes forwards."""
    plan = Plan(upright)
    piece = column(view, plan)
    layout = _finished(view._replace(returns=()), piece if upright else piece.turned(), plan, most)
    assert layout, "a column leaves no link to route"
    return layout


def size_of(view: View, options: Options, in_columns: bool = False) -> tuple[float, float]:
    """The width and height of its boxes in the layout that suits it, with its words wrapped as far as is needed."""
    sizes = []
    is_packed = options.direction == "top-down" and any(frame.is_inset for frame in view.frames)
    for _, piece in islice(_attempts(view, options, in_columns), 1 if is_packed else len(ROOMS)):
        sizes.append((piece.width + 2 * MARGIN, piece.height + 2 * MARGIN))
        if sizes[-1][0] <= options.most_width:
            break
    return min(sizes)


def effort(view: View) -> int:
    """The number of places that a layout must find: one for each box, and for each row that a value passes."""
    return len(view.boxes) + sum(map(len, Rows(view).lanes().values()))


def _attempts(view: View, options: Options, in_columns: bool) -> Iterator[tuple[Plan, Piece]]:
    """Layouts in the picture's own coordinates, from the best to the narrowest."""
    upright = options.direction == "top-down"
    figures = options.layout != "column" and len(view.boxes) <= _MOST_IN_A_FIGURE
    rooms = ROOMS if upright or options.style == "compact" else ROOMS[1:]
    plans, most = [Plan(upright, room, figures) for room in rooms], options.most_width - 2 * MARGIN

    @cache
    def piece_of(plan: Plan) -> Piece:
        piece = _arranged(view, plan, most)
        if in_columns and plan.figures and upright and view.compact and piece.height > _LONGEST_COLUMN:
            return _in_columns(view, plan, piece, most)
        if upright and not view.compact and 1 < (piece.height + 2 * MARGIN) / DETAILED_HEIGHT < 1.06:
            return _arranged(view, plan._replace(tight=True), most)
        return piece

    has_insets = any(frame.is_inset for frame in view.frames)
    if upright and has_insets:
        plans = plans[:1]  # each panel finds its own room
    elif upright and view.compact and len(view.boxes) <= _MOST_IN_A_FIGURE:
        plans.append(Plan(upright, NARROWEST, figures))
        plans = _fitting_first(plans, piece_of, _page(view, most))
    if figures and not upright and has_a_u(view):  # an upright U also reads from left to right
        plans += [Plan(True, room, True) for room in ROOMS]
    plans += [Plan(upright, room) for room in rooms] if figures else []
    if not has_insets:  # they would stand among the boxes of the overview
        plans += [Plan(True, room, single_file=True) for room in (ROOMS[0], ROOMS[-1])]
    for plan in plans:
        yield plan, piece_of(plan) if plan.upright else piece_of(plan).turned()


def _in_columns(view: View, plan: Plan, tall: Piece, most: float) -> Piece:
    """A figure that is too tall for a page goes on in a second column, if there is room for one."""
    members = Members(view)
    if not (any(frame.is_inset for frame in view.frames) or u_of(members) or towers_of(members)):
        whole = column(view, plan)
        for length in min(0.65 * whole.height, _LONGEST_COLUMN), _LONGEST_COLUMN:  # even columns, if they fit
            piece = wrapped(members, whole, length, lambda part: column(part, plan))
            if piece.width <= most and piece.height <= _LONGEST_COLUMN:
                return piece
    return tall


def _arranged(view: View, plan: Plan, most: float) -> Piece:
    """`most` is the length at which a left-right row wraps."""
    if any(frame.is_inset for frame in view.frames):
        from modelviz.render.picture.layout.packing import with_insets

        page = _page(view, most) if plan.upright else Page(most, most, inf, inf)
        return with_insets(Members(view), plan, page, lambda part, plan: _arranged(part, plan, most), _inset)
    if plan.upright and not plan.figures:
        return column(view, plan)
    members = Members(view)
    if plan.figures and not u_of(members) and (towers := towers_of(members)):
        row = None if plan.upright else most
        return side_by_side(members, towers, lambda part: _arranged(part, plan, most - 20), row)
    inner: dict[str, Piece] = {}
    for frame in view.frames:
        if frame.parent is None and _needs_a_layout_of_its_own(members, frame, plan, most):
            inside = _arranged(members.inside(frame.id), plan, most - TURNS - 2 * _PADDING)
            inner[frame.id] = _framed(frame, inside, plan.upright)
    if inner:
        members = Members(_closed(members, inner))
        plan = plan._replace(frames=tuple(inner.items()))
    if plan.figures and (u := u_of(members)):
        piece = ladder(members, u, plan)
    else:
        piece = column(members.view, plan)
        if not plan.upright and piece.height > most:
            piece = wrapped(members, piece, most, lambda part: column(part, plan))
    for id, inside in inner.items():
        piece.add(inside, *piece.boxes.pop(id)[:2])
    piece.routes = {link: route for link, route in piece.routes.items() if not inner.keys() & link[:2]}
    return piece


def _inset(view: View, plan: Plan) -> Piece:
    """A U if it works at three sizes or more. Other skips inside each other are residuals and gates."""
    frame = view.frames[0]
    if plan.figures and len(view.links) > len(view.boxes):
        inside = Members(Members(view).inside(frame.id))
        if (u := u_of(inside)) and len({rung.leaving.shape[2:] for rung in u.rungs}) > 2:
            return _framed(frame, ladder(inside, u, plan), upright=True)
    return column(view, plan)


def _fitting_first(plans: list[Plan], piece_of: Callable[[Plan], Piece], page: Page) -> list[Plan]:
    """Narrower boxes are worth their extra lines where they bring a figure onto the page."""
    excesses = {}
    for plan in plans:
        piece = piece_of(plan)
        excesses[plan] = page.excess(piece.width, piece.height)
        if not any(excesses[plan]):
            break
    return sorted(plans, key=lambda plan: excesses.get(plan, (0,) * 4))


def _page(view: View, most: float) -> Page:
    if view.compact:
        return Page(most, min(most, LEGIBLE_WIDTH - 2 * MARGIN), _LONGEST_COLUMN, PAPER_HEIGHT - 2 * MARGIN)
    return Page(most, most, DETAILED_HEIGHT - 2 * MARGIN, inf)


def _needs_a_layout_of_its_own(members: Members, frame: Frame, plan: Plan, most: float) -> bool:
    """Whether it is too long for a row, or it or a frame inside it holds a U or towers."""
    if not plan.upright and column(members.part([frame.id]), plan).height > most - TURNS:
        return True
    pending = [(members, frame)] if plan.figures else []
    while pending:
        outer, frame = pending.pop()
        inside = Members(outer.inside(frame.id))
        ids = inside.paths.boxes
        images = (link for link in members.view.links if len(link.shape) > 3)
        entered = len({link.target for link in images if link.target in ids and link.source not in ids})
        given = sum(members.paths.boxes[box.id].is_input for box in inside.view.boxes)
        u = u_of(inside) if entered <= _MOST_ENTERING_A_U else None
        # In a repeated block, skips inside each other are gates, unless they join images.
        if (u and (frame.copies == 1 or len(u.rungs[0].leaving.shape) > 3)) or (
            (given > 1 or len(inside.view.frames) > 1) and _has_framed_towers(inside)
        ):
            return True
        pending += ((inside, each) for each in inside.view.frames if each.parent is None)
    return False


def _has_framed_towers(members: Members) -> bool:
    """Inside a block, only open repeats count as towers. The keys and values of attention are none."""
    found = towers_of(members)
    repeats = {
        members.of[box.id]
        for box in members.view.boxes
        for frame in members.view.frames
        if frame.copies > 1 and frame.id == box.frame
    }
    return bool(found and all(repeats.intersection(tower) for tower in found.towers))


def _framed(frame: Frame, inside: Piece, upright: bool) -> Piece:
    width, height = heading_size(frame)
    heading = Rect(10, 6, 10 + width, 6 + height)
    x, y = (_PADDING, height + 30) if upright else (height + 16, _PADDING)
    piece = Piece(axis=x + inside.axis, drift=inside.drift)
    piece.add(inside, x, y)
    piece.is_torn = piece.broken > 0
    piece.broken *= 3  # a break inside a block is worse than one between blocks
    heading = heading if upright else heading.turned()
    piece.width = (max(piece.width, heading.right) + _PADDING + LOOP_ROOM * frame.loops + 1) // 2 * 2
    piece.height = (max(piece.height, heading.bottom) + _PADDING + 1) // 2 * 2
    piece.frames[frame.id], piece.headings[frame.id] = Rect(0, 0, piece.width, piece.height), heading
    return piece


def _closed(members: Members, frames: dict[str, Piece]) -> View:
    """The view with one box in place of each of these outermost frames."""

    def end(id: str) -> str:
        return members.of[id] if members.of[id] in frames else id

    view = members.part(member for member in members.all if member not in frames)
    boxes = {
        end(box.id): box if end(box.id) == box.id else Box(end(box.id), "block", family="weights")
        for box in members.view.boxes
    }
    links = (
        link
        if (end(link.source), end(link.target)) == link[:2]
        else Link(end(link.source), end(link.target), shape=link.shape)
        for link in members.view.links
    )
    kept = dict.fromkeys(link for link in links if link.source != link.target)
    return view._replace(boxes=tuple(boxes.values()), links=tuple(kept))


def _with_room_for_its_lines(page: Piece) -> Piece:
    """A line that was routed through a margin would seem to be cut off by the border."""
    xs, ys = zip((_CLEAR, _CLEAR), *(point for route in page.routes.values() for point in route))
    left, top = _CLEAR - min(xs), _CLEAR - min(ys)
    if not (left or top) and max(xs) + _CLEAR <= page.width and max(ys) + _CLEAR <= page.height:
        return page
    grown = Piece(left + max(page.width, max(xs) + _CLEAR), top + max(page.height, max(ys) + _CLEAR))
    grown.add(page, left, top)
    return grown


def _finished(view: View, piece: Piece, plan: Plan, most: float) -> Layout | None:
    """With its margins, and the links between its pieces. None if those can't be routed."""
    room = min(most - 2 * MARGIN, max(piece.width, 520))
    head, foot = above(view, room), below(view, room)
    width = max(piece.width, head.width, foot.width)
    page = Piece()
    page.add(piece, MARGIN + (width - piece.width) // 2, MARGIN + head.height)
    page.width, page.height = width + 2 * MARGIN, page.height + MARGIN
    if len(page.routes) < len(view.links):
        from modelviz.render.picture.layout.router import Crowded, Router

        try:
            Router(view, page, plan.upright).route_the_rest()
        except Crowded:
            return None
    if view.returns:
        from modelviz.render.picture.layout.router import Router

        Router(view, page, plan.upright).route_back()
    page = _with_room_for_its_lines(page)
    start = page.height if view.boxes else MARGIN + head.height
    height = start + foot.height + MARGIN if foot.height else page.height
    places = page.boxes, page.frames, page.headings, page.routes, page.labels
    scale = min(1, most / round(page.width))
    return Layout(round(page.width), round(height), *places, page.words, start, scale, page.between_arms)
