"""Breaks a long left-right picture into rows, where the fewest links cross."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate

from modelviz.render.picture.layout.paths import Members
from modelviz.render.picture.layout.piece import Piece
from modelviz.render.picture.view import View

_BEFORE, _AFTER = 22, 14
TURNS = _BEFORE + _AFTER
"""The room at the ends of a row for the links that go on to the next."""

_ROW, _LINK = 2.0, 1.5
"""What one more row costs, and one more value that crosses a break. A row's empty share costs its square."""


def wrapped(members: Members, unbroken: Piece, most: float, column: Callable[[View], Piece]) -> Piece:
    """`unbroken` is the members in one row, and `most` the length that a row may have."""
    spans = {id: (unbroken.frames.get(id) or unbroken.boxes[id])[1::2] for id in members.all}
    order = sorted(members.all, key=lambda id: spans[id][0] + spans[id][1])
    crossing = _crossing(members, order)
    room = most - TURNS
    best: list[tuple[float, int]] = [(0, 0)]
    for stop in range(1, len(order) + 1):
        choices: list[tuple[float, int]] = []
        low, high = spans[order[stop - 1]]
        for start in range(stop - 1, -1, -1):
            low, high = min(low, spans[order[start]][0]), max(high, spans[order[start]][1])
            if choices and high - low > room:
                break
            stranded = 2 if start and _begins_badly(members, order[start]) else 0
            empty = max(0, 1 - (high - low) / room) ** 2 * 1.5
            choices.append((best[start][0] + _ROW + _LINK * crossing[start] + stranded + empty, start))
        best.append(min(choices))
    cuts = [len(order)]
    while cuts[-1]:
        cuts.append(best[cuts[-1]][1])
    cuts.reverse()
    if len(cuts) == 2:
        return unbroken
    whole = Piece(broken=sum(crossing[cut] for cut in cuts))
    for start, stop in zip(cuts, cuts[1:]):
        piece = column(members.part(order[start:stop]))
        x = whole.width + 28 + 8 * min(crossing[start], 8) if start else 0
        whole.add(piece, x, _BEFORE)
        whole.axis = whole.axis or piece.axis
        whole.drift = x + piece.axis + piece.drift - whole.axis
    whole.height += _AFTER
    return whole


def _begins_badly(members: Members, member: str) -> bool:
    """A row should not begin with a sign, which belongs to what it joins."""
    targets = [members.paths.boxes[link.target] for link in members.into[member]]
    return bool(targets) and all(box.shape == "sign" for box in targets)


def _crossing(members: Members, order: list[str]) -> list[int]:
    """How many values pass from before each member to it or beyond."""
    place = {member: index for index, member in enumerate(order)}
    spans: dict[tuple[str, str], tuple[int, int]] = {}
    for link in members.links:
        start, end = place[members.of[link.source]], place[members.of[link.target]]
        spans[link.source, link.label] = start, max(end, spans.get((link.source, link.label), (0, 0))[1])
    changes = [0] * (len(order) + 1)
    for start, end in spans.values():
        changes[start + 1] += 1
        changes[end + 1] -= 1
    return list(accumulate(changes))
