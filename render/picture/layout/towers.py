"""Stands the parts of a model that begin at different inputs side by side, as an encoder and its decoder."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from modelviz.render.picture.layout.paths import HEAVY, Members, Paths, work_of
from modelviz.render.picture.layout.piece import Piece
from modelviz.render.picture.view import View

_GAP = 30
_MOST_DROP = 45
_ALLEY = 10
"""The room before the towers, for the links that pass them on the way to a base in its own row."""


class Towers(NamedTuple):
    towers: list[list[str]]
    base: list[str]
    """What follows where they all meet at their ends. It is empty if one tower goes on by itself."""


def towers_of(members: Members) -> Towers | None:
    """A tower begins at an input, takes nothing from the main path, and is more than one box with weights."""
    if sum(box.is_input for box in members.view.boxes) < 2:
        return None
    of, after_main = members.of, set(members.main)
    for member in members.all:
        if any(of[link.source] in after_main for link in members.into[member]):
            after_main.add(member)
    groups = members.connected([member for member in members.all if member not in after_main])
    towers = [
        group
        for group in groups
        if _is_tower(members, group) and not (_is_one_box(members, group) or _is_interwoven(members, group))
    ]
    if not towers:
        return None
    aside = {member for tower in towers for member in tower}
    rest = [member for member in members.all if member not in aside]
    joins = {link.target for m in aside for link in members.out_of[m] if of[link.target] not in aside}
    base: set[str] = set()
    join = of[min(joins)] if len(joins) == 1 else ""
    # A frame that attends to a tower is a decoder, and stands beside it.
    if join and (join in joins or members.paths.boxes[min(joins)].family != "attention"):
        if len({link.target for link in members.into[join]}) > len(towers) + 1:
            return None  # lines into the depth of a frame need lanes, which only a column has
        above = {of[link.source] for link in members.into[join]}
        for member in reversed(rest):
            if member in above:
                above.update(of[link.source] for link in members.into[member])
        if _is_tower(members, [member for member in rest if member in above]):
            groups = members.connected([member for member in rest if member not in above])
            base = next({*group} for group in groups if join in group)
    towers.append([member for member in rest if member not in base])
    order = {member: index for index, member in enumerate(members.all)}
    towers.sort(key=lambda tower: order[tower[-1]])
    return Towers(towers, [member for member in rest if member in base])


def _is_tower(members: Members, group: list[str]) -> bool:
    boxes = members.boxes(group)
    work = sum(2 if box.shape == "block" else 1 for box in boxes if work_of(box) == HEAVY)
    ids = {box.id for box in boxes}
    shared = {link.source for link in members.links if link.target not in ids}
    return work > 1 and any(box.is_input and box.id not in shared for box in boxes)


def _is_one_box(members: Members, group: list[str]) -> bool:
    """An input with one box is closer to its use as a side input."""
    return sum(work_of(box) == HEAVY and box.id in members.paths.fed for box in members.boxes(group)) < 2


def _is_interwoven(members: Members, group: list[str]) -> bool:
    """Several values that go to several places need rows in common with those, or some would have to climb."""
    leaving = [link for m in group for link in members.out_of[m] if members.of[link.target] not in group]
    sources, targets = {link.source for link in leaving}, {members.of[link.target] for link in leaving}
    return len(sources) > 1 and len(targets) > 1


def _levelled(towers: list[View], pieces: list[Piece]) -> list[Piece]:
    """As far as the towers begin alike, their boxes stand level."""
    if any(piece.broken or piece.backwards for piece in pieces):
        return pieces
    for boxes in zip(*([paths.boxes[id] for id in paths.main] for paths in map(Paths, towers))):
        if len({(box.shape, box.family) for box in boxes}) > 1:
            break
        rects = [piece.boxes[box.id] for piece, box in zip(pieces, boxes)]
        drops = [max(each.centre[1] for each in rects) - rect.centre[1] for rect in rects]
        if max(drops) > _MOST_DROP:
            break
        pieces = [p.stretched(rect.top - 1, by) if by else p for p, rect, by in zip(pieces, rects, drops)]
    return pieces


def side_by_side(
    members: Members, found: Towers, arrange: Callable[[View], Piece], most: float | None
) -> Piece:
    """A base that would make it longer than `most` gets a row of its own."""
    whole, axes = Piece(), list[float]()
    lines = 0
    parts = [members.part(tower) for tower in found.towers]
    for tower, piece in zip(found.towers, _levelled(parts, list(map(arrange, parts)))):
        leaving = [link for m in tower for link in members.out_of[m] if members.of[link.target] not in tower]
        before, lines = lines, len({(link.source, link.label) for link in leaving})
        x = whole.width + _GAP + 8 * before + 16 * max(0, lines - 2) if axes else 0
        whole.add(piece, x, 0)
        axes.append(x + piece.axis)
        if any(link.label for link in leaving):
            lines += 4
    whole.axis = axes[-1]
    whole.height += 10  # a link may leave the end of the longest tower, and turn there
    if found.base:
        base = arrange(members.part(found.base))
        if most is not None and whole.height + 30 + base.height > most:
            rows = Piece(axis=whole.axis)
            rows.add(whole, 0, _ALLEY)
            rows.add(base, whole.width + _GAP + 8 * len(axes), max(0, min(40, most - base.height)))
            return rows
        x = max(0, (axes[0] + axes[-1]) // 2 - base.axis)
        whole.add(base, x, whole.height + 20 + 8 * (len(axes) // 3))
        whole.axis = x + base.axis
    return whole
