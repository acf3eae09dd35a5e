"""Puts every box in a row, after those that feed it.

The layout speaks of a top-down picture. A left-right one is the same with its axes swapped.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

from modelviz.render.picture.layout.paths import Paths, work_of
from modelviz.render.picture.layout.piece import Piece
from modelviz.render.picture.text_metrics import ROOMS, Line, lines_of, width_of, wrapped
from modelviz.render.picture.view import Box, Frame, View

SIGN = 22
"""The diameter of a sign such as +."""

PADDING = (11, 5)
"""Between a box's text and its outline, sideways and vertically."""

RIM = 3
"""The room for an output's second outline, or for the card behind a closed block."""

_EVENED = 280
"""Boxes on one path up to this width are made as wide as each other."""


class Plan(NamedTuple):
    """One way to lay a view out."""

    upright: bool = True
    room: int = ROOMS[0]
    """The width at which the words in a box wrap."""
    figures: bool = False
    """Look for a U and for towers."""
    single_file: bool = False
    """Give every box a row of its own."""
    tight: bool = False
    """Keep the rows as close as their arrowheads allow."""
    frames: Mapping[str, Piece] = {}
    """For each box that keeps a place for a frame, that frame in a layout of its own."""
    widened: frozenset[str] = frozenset()
    """The frames that get a margin for their heading, since lines enter them all along their top."""


_PLAIN = Plan()


class Rows:
    def __init__(self, view: View, plan: Plan = _PLAIN) -> None:
        self.view = view
        self.plan = plan
        self.upright = plan.upright
        self.paths = paths = Paths(view)
        self.boxes, self.around, self.sources = paths.boxes, paths.around, paths.sources
        self.main = set(paths.main)
        self.spines = self._spines()
        self.row: dict[str, int] = {}
        """By id, a box's row or a frame's first."""
        self.length: dict[str | None, int] = dict.fromkeys(self.boxes, 1)
        """By id, the number of rows that it takes. None is the whole picture."""
        self._assign()
        self.count = self.length[None]

    @cached_property
    def sizes(self) -> dict[str, tuple[int, int]]:
        """Each box's extent across the flow and along it."""
        given = {id: (int(p.width), int(p.height)) for id, p in self.plan.frames.items() if id in self.boxes}
        sizes = {id: box_size(box, self.plan.room) for id, box in self.boxes.items() if id not in given}
        if not self.upright:
            return {id: (height, width) for id, (width, height) in sizes.items()} | given
        kin = {
            id: (box.frame, self.paths.head[id])
            for id, box in self.boxes.items()
            if id in sizes and box.shape in ("layer", "block") and sizes[id][0] <= _EVENED
        }
        widest: dict[tuple[str | None, str], int] = {}
        for id, key in kin.items():
            widest[key] = max(widest.get(key, 0), sizes[id][0])
        return sizes | {id: (widest[key], sizes[id][1]) for id, key in kin.items()} | given

    def last_row(self, id: str) -> int:
        return self.row[id] + self.length[id] - 1

    def lanes(self) -> dict[tuple[str, str], range]:
        """For each value, given as a box and its label, the rows that it passes on the way to its last use."""
        return {
            (link.source, link.label): range(self.row[link.source] + 1, self.row[link.target])
            for link in sorted(self.view.links, key=lambda link: self.row[link.target])
        }

    def _spines(self) -> dict[str | None, list[str]]:
        """For each frame, the boxes of the path that does the most work inside it."""
        parts: dict[str, dict[str, list[str]]] = {frame.id: {} for frame in self.view.frames}
        for id, around in self.around.items():
            for frame in around:
                parts[frame].setdefault(self.paths.head[id], []).append(id)

        def work(path: list[str]) -> tuple[bool, float]:
            return path[0] in self.main and len(path) > 1, sum(work_of(self.boxes[id]) for id in path)

        return {
            None: self.paths.main,
            **{frame: max(paths.values(), key=work) for frame, paths in parts.items()},
        }

    def _member(self, id: str, frame: str | None) -> str:
        """The box itself, or the frame around it that stands directly in `frame`."""
        path = (None, *self.around[id], id)
        return path[path.index(frame) + 1] or id

    def _assign(self) -> None:
        """A frame takes its rows as one piece, so that nothing enters or leaves it sideways for want of room."""
        members: dict[str | None, dict[str, list[str]]] = {None: {}}
        members.update((frame.id, {}) for frame in self.view.frames)
        for id in self.boxes:
            path = (*self.around[id], id)
            for frame, member in zip((None, *path), path):
                members[frame].setdefault(member, [])
            for source in self.sources[id]:
                other = (*self.around[source], source)
                level = next(level for level, pair in enumerate(zip(path, other)) if pair[0] != pair[1])
                members[path[level - 1] if level else None][path[level]].append(other[level])
        row, length = self.row, self.length
        for frame, inside in reversed(members.items()):
            for member, feeding in inside.items():
                row[member] = max((row[source] + length[source] for source in feeding), default=0)
            needed: dict[str, int] = {}
            early = {self._member(id, frame) for id in self.spines[frame]}
            early.update(member for member, feeding in inside.items() if not early.isdisjoint(feeding))
            for member, feeding in reversed(inside.items()):
                fork = member in self.boxes and self.boxes[member].shape == "fork"
                if member in needed and not fork and member not in early:
                    row[member] = needed[member] - length[member]  # a side input waits for its use
                for source in feeding:
                    needed[source] = min(needed.get(source, row[member]), row[member])
            if self.plan.single_file:
                free = 0
                for member in sorted(inside, key=lambda member: row[member]):
                    row[member], free = free, free + length[member]
            length[frame] = max((row[member] + length[member] for member in inside), default=0)
        for frame, inside in members.items():
            for member in inside:
                row[member] += 0 if frame is None else row[frame]


@lru_cache(maxsize=4096)
def box_size(box: Box, room: int) -> tuple[int, int]:
    """Its width and height, both even so that its centre is on a whole pixel."""
    if box.shape == "fork":
        return 0, 0
    if box.shape == "sign":
        return SIGN + (int(width_of(box.aside, "title") / 2 + 5) * 2 if box.aside else 0), SIGN
    lines = lines_of(box, room)
    rim = RIM * (box.output + (box.shape == "block")) + box.stacked
    width = max(48 if box.compact else 72, max(line.width for line in lines) + 2 * PADDING[0]) + 2 * rim
    width += 10 * bool(box.compact and box.messages)  # its badge is level with its title
    padding = PADDING[1] - 2 * box.compact
    height = sum(line.height for line in lines) + 2 * padding + 7 * any(line.prose for line in lines)
    height += 2 * rim - (2 if box.compact and box.shape == "block" else 0)
    return int(width / 2 + 1) * 2, (height + 1) // 2 * 2


def heading_of(frame: Frame) -> list[Line]:
    """It stands beside the line that enters the frame, so it is kept narrow."""
    title = Line(frame.title, "title")
    details = wrapped(frame.detail.split(" · "), " · ", "detail", max(title.width, 120))
    return [title, *(Line(text, "detail", "muted") for text in details if text)]


def heading_size(frame: Frame) -> tuple[int, int]:
    lines = heading_of(frame)
    return int(max(line.width for line in lines)) + 1, sum(line.height for line in lines)
