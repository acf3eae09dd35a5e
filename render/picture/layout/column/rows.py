"""Puts every box in a row, after those that feed it.

The layout speaks of a top-down picture. A left-right one is the same with its axes swapped.
"""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import NamedTuple

from modelviz.render.picture.layout.paths import paths_of, work_of
from modelviz.render.picture.layout.piece import Piece
from modelviz.render.picture.text_metrics import ROOMS, Line, Wrapping, lines_of, width_of, wrapped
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
    frames: tuple[tuple[str, Piece], ...] = ()
    """For each box that keeps a place for a frame, that frame in a layout of its own."""
    least_width: int = 0
    """Of the boxes on its main path, so that they line up with those of other pieces."""
    first_height: int = 0
    """The least height of its first box, for the links that other pieces send into its side."""
    widened: frozenset[str] = frozenset()
    """The frames that get a margin for their heading, since lines enter them all along their top."""


_PLAIN = Plan()


class Rows:
    def __init__(self, view: View, plan: Plan = _PLAIN) -> None:
        self.view = view
        self.plan = plan
        self.upright = plan.upright
        self.frames = dict(plan.frames)
        self.paths = paths = paths_of(view)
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
        given = {id: (int(p.width), int(p.height)) for id, p in self.frames.items() if id in self.boxes}
        if not self.upright:
            return {id: box_size(*words)[::-1] for id, words in self.words.items()} | given
        return {id: (self._widths[id], box_size(*words)[1]) for id, words in self.words.items()} | given

    @cached_property
    def words(self) -> dict[str, Wrapping]:
        """Compact boxes with one title take fewer lines if the width that they all have anyway allows it."""
        words = {id: Wrapping(box, self.plan.room) for id, box in self._worded.items()}
        alike: dict[tuple[str | None, str], list[Box]] = {}
        for box, room in words.values():
            if self.upright and box.compact and box.shape != "sign" and (box.narrow or room < ROOMS[0]):
                alike.setdefault((box.frame, box.title.partition(" × ")[0]), []).append(box)
        for boxes in alike.values():
            for room in ROOMS:
                wider = {box.id: Wrapping(box._replace(narrow=False), room) for box in boxes}
                if all(box_size(*each)[0] <= self._widths[id] for id, each in wider.items()):
                    words |= wider
                    break
        return words

    @cached_property
    def _widths(self) -> dict[str, int]:
        widths = {id: box_size(box, self.plan.room)[0] for id, box in self._worded.items()}
        kin = {
            id: (box.frame, self.paths.head[id])
            for id, box in self.boxes.items()
            if id in widths and box.shape in ("layer", "block") and widths[id] <= _EVENED
        }
        widest: dict[tuple[str | None, str], int] = (
            {(None, self.paths.main[0]): self.plan.least_width} if kin else {}
        )
        for id, key in kin.items():
            widest[key] = max(widest.get(key, 0), widths[id])
        evened = widths | {id: widest[key] for id, key in kin.items()}
        for ids in self._fans:
            width = max(widths[id] for id in ids)
            if width * len(ids) <= sum(evened[id] for id in ids):
                evened |= dict.fromkeys(ids, width)
        return evened

    @cached_property
    def _fans(self) -> list[list[str]]:
        """Three or more boxes of one title side by side. They look alike, although one is on the main path."""
        alike: dict[tuple[int, str | None, str], list[str]] = {}
        for id, box in self.boxes.items():
            if self.upright and box.compact and box.shape in ("layer", "block") and id not in self.frames:
                alike.setdefault((self.row[id], box.frame, box.title), []).append(id)
        return [ids for ids in alike.values() if len(ids) > 2]

    @cached_property
    def _worded(self) -> dict[str, Box]:
        boxes = {id: box for id, box in self.boxes.items() if id not in self.frames}
        for ids in self._fans:
            if any(boxes[id].narrow for id in ids):
                boxes |= {id: boxes[id]._replace(narrow=True) for id in ids}
        return boxes

    @property
    def main_width(self) -> int:
        """That of the boxes on its main path that are made equally wide, outside any frame."""
        widths = (self._widths.get(id, 0) for id in self.main if self.boxes[id].frame is None)
        return max((width for width in widths if width <= _EVENED), default=0) if self.upright else 0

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

        def work(path: list[str]) -> tuple[bool, float, bool]:
            is_main = path[0] in self.main
            return is_main and len(path) > 1, sum(work_of(self.boxes[id]) for id in path), is_main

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
