"""Finds a way for each link between two pieces: around the boxes, with few bends and few crossings."""

from __future__ import annotations

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from modelviz.render.picture.layout.piece import Piece, Point, Rect, Value, between
from modelviz.render.picture.text_metrics import width_of
from modelviz.render.picture.view import Link, View, frames_around

_STEPS = ((1, 0), (0, 1), (-1, 0), (0, -1))
_CLEAR = 12
"""Between a line and the box that it passes."""

_LOOP = 20
_APART = 8
"""Between two lines."""

_BEND, _CROSSING, _BORDER, _OVERLAP = 30, 90, 8, 600
"""What each costs, as a length in px."""

_MOST_STEPS = 600_000
"""In the searches for all links together. It is a few seconds."""


class Crowded(Exception):
    """Some link has no way, or finding the ways takes too long."""


class _Port(NamedTuple):
    at: Point
    outside: Point
    """A little way out from the box."""
    direction: int
    """Outwards, as an index of `_STEPS`."""
    cost: float


class Router:
    def __init__(self, view: View, page: Piece, upright: bool) -> None:
        """`page` is in the picture's own coordinates, and gets the routes and labels that it lacks."""
        self._view, self._page, self._upright = view, page, upright
        self._around = frames_around(view)
        self._shapes = {box.id: box.shape for box in view.boxes}
        self._lines: dict[tuple[Rect, Value], None] = {}
        self._steps = 0
        for link, route in page.routes.items():
            self._note(link, route)

    def route_the_rest(self) -> None:
        """Straight links come first, and then the short ones."""
        boxes = self._page.boxes

        def order(link: Link) -> tuple[bool, float]:
            start, end = boxes[link.source].centre, boxes[link.target].centre
            way = between(start, end)
            others = (rect for id, rect in boxes.items() if id not in link[:2])
            return _direction(start, end) is None or any(map(way.overlaps, others)), _distance(start, end)

        for link in sorted((link for link in self._view.links if link not in self._page.routes), key=order):
            route = self._route(link, 70) or self._route(link, 400)
            if not route:
                raise Crowded
            self._page.routes[link] = route
            self._note(link, route)
            if link.label and (link.source, link.label) not in self._page.labels:
                self._page.labels[link.source, link.label] = self._label(link.label, route)

    def route_back(self) -> None:
        """The arrows to the start of a loop. One that has no way is left out, and so is a label with no room."""
        for link in self._view.returns:
            with suppress(Crowded):
                is_to_itself = link.source == link.target
                if (
                    route := self._loop(link.source)
                    if is_to_itself
                    else self._route(link, 70) or self._route(link, 400)
                ):
                    self._page.routes[link] = route
                    self._note(link, route)
                    if (link.source, link.label) not in self._page.labels:
                        self._page.labels[link.source, link.label] = self._label(link.label, route)

    def _loop(self, id: str) -> list[Point] | None:
        """Out of a box and straight back in, at the side that has no heading and the fewest lines."""
        page = self._page
        loops = []
        for upright in self._upright, not self._upright:
            rect = page.boxes[id] if upright else page.boxes[id].turned()
            middle = rect.centre[1]
            for edge, far in (rect.right, rect.right + _LOOP), (rect.left, rect.left - _LOOP):
                points = [(edge, middle + 6), (far, middle + 6), (far, middle - 6), (edge, middle - 6)]
                route = points if upright else [(y, x) for x, y in points]
                room = between(route[0], route[2]).inset(-3)
                if not any(room.overlaps(each) for other, each in page.boxes.items() if other != id):
                    crossed = sum(room.overlaps(line.inset(-1)) for line, _ in self._lines)
                    loops.append(((any(map(room.overlaps, page.headings.values())), crossed), route))
        return min(loops, key=lambda each: each[0])[1] if loops else None

    def _note(self, link: Link, route: list[Point]) -> None:
        self._lines.update({(between(a, b), (link.source, link.label)): None for a, b in pairwise(route)})

    def _route(self, link: Link, reach: int) -> list[Point] | None:
        page, ends = self._page, (link.source, link.target)
        source, target = page.boxes[link.source], page.boxes[link.target]
        ours, theirs = self._around[link.source], self._around[link.target]
        limit = Rect(0, 0, page.width, page.height).inset(3)
        limit = next((page.frames[id].inset(5) for id in reversed(ours) if id in theirs), limit)
        held = [source, target, *(page.frames[id] for id in {*ours} ^ {*theirs})]
        left, top, right, bottom = zip(*held)
        wanted = Rect(min(left), min(top), max(right), max(bottom)).inset(-reach)
        window = Rect(*map(max, wanted[:2], limit[:2]), *map(min, wanted[2:], limit[2:]))
        solids = [rect for id, rect in page.boxes.items() if id not in ends and rect.overlaps(wanted)]
        solids += (rect for id, rect in page.frames.items() if id not in ours and id not in theirs)
        solids += (rect.inset(4) for rect in (*page.headings.values(), *page.labels.values()))
        field = _Field(
            [rect for rect in solids if rect.overlaps(wanted)],
            [line for line in self._lines if line[0].overlaps(wanted)],
            [page.frames[id] for id in {*ours, *theirs}],
            (link.source, link.label),
            [page.frames[id] for id in {*ours} ^ {*theirs}],
        )
        starts = list(self._ports(link.source, target, field, leaving=True))
        goals = list(self._ports(link.target, source, field, leaving=False))
        for start in starts:
            for goal in goals:
                facing = goal.direction == (start.direction + 2) % 4 and start.cost + goal.cost < 3 * _BEND
                straight = facing and _direction(start.at, goal.at) == start.direction
                most = 1.3 * _distance(start.at, goal.at) + _BEND + 3 * _CROSSING
                if straight and field.cost(start.at, goal.at) < most:
                    return [start.at, goal.at]
        field.add_solids([self._page.boxes[id] for id in ends if self._shapes[id] != "fork"])
        # A way counts from the middle of its source, or else a wide box would be left by its side.
        starts = [port._replace(cost=port.cost + _distance(source.centre, port.at)) for port in starts]
        return self._search(field, window, starts, goals) if starts and goals else None

    def _ports(self, id: str, other: Rect, field: _Field, leaving: bool) -> Iterator[_Port]:
        """Where a link may meet a box. The middle of a side is best, and the side that the flow faces."""
        rect, shape = self._page.boxes[id], self._shapes[id]
        forwards = (int(self._upright) + 2 * (id in self._page.backwards)) % 4
        best = forwards if leaving else (forwards + 2) % 4
        taken = [route[-1] for link, route in self._page.routes.items() if link.target == id]
        ports = []
        for direction, (dx, dy) in enumerate(_STEPS):
            across, edge = 1 - direction % 2, rect[(2, 3, 0, 1)[direction]]
            middle, half = rect.centre[across], (rect[across + 2] - rect[across]) / 2
            step = 20 if half > 40 else min(12, half - 5)
            offsets = [0.0] if shape in ("sign", "fork") else [0, other.centre[across] - middle, -step, step]
            offsets += [-2 * step, 2 * step] if half > 60 else []
            offsets += [offsets[1] - 20, offsets[1] + 20] if half > 40 and len(offsets) > 1 else []
            if not leaving and len(offsets) > 1:  # beside the lines that arrive already
                used = [at[across] - middle for at in taken if at[1 - across] == edge]
                offsets += [offset + by for offset in used for by in (-10, 10)]
            for offset in dict.fromkeys(offsets):
                behind = 4 * (
                    shape == "block" and across == 1 and offset > 0
                )  # the card behind it is no target
                if abs(offset) <= max(0, half - 5 - behind):
                    at = (edge, middle + offset) if across else (middle + offset, edge)
                    stub = 0 if shape == "fork" and leaving else 10 if leaving else 15
                    outside = at[0] + dx * stub, at[1] + dy * stub
                    side = 40 if leaving else 60 if shape == "fork" else 18
                    cost = (0, side, 400, side)[(direction - best) % 4] + (10 if offset else 0)
                    clear = 4 * (shape == "fork")  # of the links that go on from it
                    probe = field.cost(*((at[0] + dx * by, at[1] + dy * by) for by in (clear, 10)))
                    if probe < _OVERLAP:
                        ports.append(_Port(at, outside, direction, cost))
        return iter(sorted(ports, key=lambda port: port.cost))

    def _search(
        self, field: _Field, window: Rect, starts: list[_Port], goals: list[_Port]
    ) -> list[Point] | None:
        """A* over the lines that pass close by the boxes."""
        xs, ys = (field.grid(axis, window, [p.outside[axis] for p in (*starts, *goals)]) for axis in (0, 1))
        index = [{value: i for i, value in enumerate(values)} for values in (xs, ys)]
        arrivals = {(index[0][goal.outside[0]], index[1][goal.outside[1]]): goal for goal in goals[::-1]}
        gx, gy = zip(*(goal.outside for goal in goals))
        far_x = [max(min(gx) - x, x - max(gx), 0) for x in xs]
        far_y = [max(min(gy) - y, y - max(gy), 0) for y in ys]
        State = tuple[int, int, int]
        heap: list[tuple[float, float, State, State | _Port]] = []
        for port in starts:
            i, j = index[0][port.outside[0]], index[1][port.outside[1]]
            heapq.heappush(heap, (port.cost + far_x[i] + far_y[j], port.cost, (i, j, port.direction), port))
        came: dict[State, State | _Port] = {}
        known: dict[State, float] = {entry[2]: entry[1] for entry in heap}
        found: tuple[float, State, _Port] | None = None
        while heap and (not found or heap[0][0] < found[0]):
            _, spent, state, before = heapq.heappop(heap)
            if state in came:
                continue
            came[state] = before
            self._steps += 1
            if self._steps > _MOST_STEPS:
                raise Crowded
            i, j, heading = state
            if (goal := arrivals.get((i, j))) and heading != goal.direction:
                total = spent + goal.cost + (0 if heading == (goal.direction + 2) % 4 else _BEND)
                found = (total, state, goal) if not found or total < found[0] else found
            for direction in heading, (heading + 1) % 4, (heading + 3) % 4:
                k, m = i + _STEPS[direction][0], j + _STEPS[direction][1]
                if 0 <= k < len(xs) and 0 <= m < len(ys) and (k, m, direction) not in came:
                    cost = spent + field.cost((xs[i], ys[j]), (xs[k], ys[m])) + _BEND * (direction != heading)
                    if cost < known.get((k, m, direction), _BLOCKED):
                        known[k, m, direction] = cost
                        heapq.heappush(heap, (cost + far_x[k] + far_y[m], cost, (k, m, direction), state))
        if not found:
            return None
        points = [found[2].at]
        step: State | _Port = found[1]
        while not isinstance(step, _Port):
            points.append((xs[step[0]], ys[step[1]]))
            step = came[step]
        return _corners([step.at, *reversed(points)])

    def _label(self, text: str, route: list[Point]) -> Rect:
        """The first place beside the route where it covers nothing."""
        page, width = self._page, width_of(text, "detail")
        near = between(route[0], route[-1]).inset(-400)
        solids = [
            r
            for r in (*page.boxes.values(), *page.headings.values(), *page.labels.values())
            if r.overlaps(near)
        ]
        lines = [line.inset(-1) for line, _ in self._lines if line.overlaps(near)]
        lines += (side.inset(-1) for frame in page.frames.values() for side in _sides(frame))
        places: list[Rect] = []
        for a, b in pairwise(route):
            (dx, dy), length = _STEPS[_direction(a, b) or 0], _distance(a, b)
            extent = width if dx else 14
            for along in range(4, max(5, int(length - extent)), 8):
                x, y = a[0] + dx * (along + extent / 2), a[1] + dy * (along + extent / 2)
                centred = Rect(x - width / 2, y - 7, x + width / 2, y + 7)
                places += (
                    centred.moved(side * (width / 2 + 5) * abs(dy), -side * 9 * abs(dx)) for side in (1, -1)
                )
        whole = Rect(0, 0, page.width, page.height)
        places = [
            p
            for p in places[:200]
            if p.left >= 0 and p.top >= 0 and p.right <= whole.right and p.bottom <= whole.bottom
        ]
        place = next((p for p in places if not any(map(p.overlaps, (*solids, *lines)))), None)
        if place is None:
            raise Crowded
        return place


_BLOCKED = 1e9


class _Field:
    """What it costs to run along each line near one link."""

    def __init__(
        self,
        solids: list[Rect],
        lines: list[tuple[Rect, Value]],
        frames: list[Rect],
        own: Value,
        slow: list[Rect],
    ) -> None:
        """`slow` are the frames that the link enters or leaves, in which it should not travel far."""
        self._solids, self._slow = solids, slow
        self._lines = [(line, 0 if value == own else _CROSSING) for line, value in lines]
        self._lines += ((side, _BORDER) for frame in frames for side in _sides(frame))
        self._known: dict[
            tuple[int, float], tuple[list[tuple[float, float, float]], list[float], list[float]]
        ] = {}

    def add_solids(self, rects: list[Rect]) -> None:
        self._solids += rects
        self._known.clear()

    def grid(self, axis: int, window: Rect, needed: list[float]) -> list[float]:
        wanted = {window[axis] + 3, window[axis + 2] - 3}
        for rect in self._solids:
            wanted |= {rect[axis] - _CLEAR - 3, rect[axis + 2] + _CLEAR + 3}
        for line, crossing in self._lines:
            if line[axis] == line[axis + 2]:
                apart = (
                    (0,)
                    if not crossing
                    else (-_APART, _APART)
                    if crossing == _CROSSING
                    else (-_CLEAR, _CLEAR)
                )
                wanted.update(line[axis] + each for each in apart)
        return sorted({*needed, *(value for value in wanted if window[axis] <= value <= window[axis + 2])})

    def cost(self, a: Point, b: Point) -> float:
        axis = int(a[0] == b[0])
        low, high = (a[axis], b[axis]) if a[axis] < b[axis] else (b[axis], a[axis])
        key = axis, a[1 - axis]
        if key not in self._known:
            self._known[key] = self._along(*key)
        stretches, crossings, sums = self._known[key]
        cost, shared = high - low, False
        for start, end, price in stretches:
            if start < high and low < end:
                shared = shared or not price
                cost += price
        if shared and cost == high - low:
            return 0.7 * cost  # it follows another link of the same value
        for rect in self._slow:
            if rect[1 - axis] < key[1] < rect[3 - axis]:
                cost += 0.3 * max(0, min(high, rect[axis + 2]) - max(low, rect[axis]))
        edge = bisect_right if a[axis] < b[axis] else bisect_left
        return cost + sums[edge(crossings, high)] - sums[edge(crossings, low)]

    def _along(
        self, axis: int, at: float
    ) -> tuple[list[tuple[float, float, float]], list[float], list[float]]:
        """On one line: the stretches that have a price, the places where others cross, and their summed prices."""
        other = 1 - axis
        stretches = [
            (rect[axis] - 6, rect[axis + 2] + 6, _BLOCKED)
            for rect in self._solids
            if rect[other] - 9 < at < rect[other + 2] + 9
        ]
        crossings: dict[float, float] = {}
        for line, price in self._lines:
            if line[other] == line[other + 2] and abs(line[other] - at) < (_APART - 2 if price else 0.1):
                slack = 3 if price else 0
                stretches.append((line[axis] - slack, line[axis + 2] + slack, _OVERLAP if price else 0))
            elif line[axis] == line[axis + 2] and line[other] <= at <= line[other + 2]:
                crossings[line[axis]] = max(price, crossings.get(line[axis], 0))
        sums = [0.0]
        for place in sorted(crossings):
            sums.append(sums[-1] + crossings[place])
        return stretches, sorted(crossings), sums


def _sides(rect: Rect) -> Iterator[Rect]:
    left, top, right, bottom = rect
    yield from (Rect(x, top, x, bottom) for x in (left, right))
    yield from (Rect(left, y, right, y) for y in (top, bottom))


def _distance(a: Point, b: Point) -> float:
    return abs(a[0] - b[0]) + abs(a[1] - b[1])


def _direction(a: Point, b: Point) -> int | None:
    step = (b[0] > a[0]) - (b[0] < a[0]), (b[1] > a[1]) - (b[1] < a[1])
    return _STEPS.index(step) if step in _STEPS else None


def _corners(points: list[Point]) -> list[Point]:
    points = [point for point, before in zip(points, [None, *points]) if point != before]
    bends = (b for a, b, c in zip(points, points[1:], points[2:]) if _direction(a, b) != _direction(b, c))
    return [points[0], *bends, points[-1]]
