"""Puts every box in a row, after those that feed it, and finds the main path.

The layout speaks of a top-down picture. A left-right one is the same with its axes swapped.
"""

from __future__ import annotations

from functools import cached_property

from modelviz.render.picture.text_metrics import Line, lines_of
from modelviz.render.picture.view import Box, Frame, View, frames_around

SIGN = 22
"""The diameter of a sign such as +."""

PADDING = (11, 5)
"""Between a box's text and its outline, sideways and vertically."""

RIM = 3
"""The room for an output's second outline, or for the card behind a closed block."""

_EVENED = 270
"""Boxes on the main path up to this width are made as wide as each other."""


class Rows:
    def __init__(self, view: View, upright: bool = True) -> None:
        self.view = view
        self.upright = upright
        self.boxes = {box.id: box for box in view.boxes}
        self.around = frames_around(view)
        self.sources: dict[str, list[str]] = {id: [] for id in self.boxes}
        for link in view.links:
            self.sources[link.target].append(link.source)
        self.main = self._main_path()
        """For each box on the main path, the next."""
        self.row: dict[str, int] = {}
        """By id, a box's row or a frame's first."""
        self.length: dict[str | None, int] = dict.fromkeys(self.boxes, 1)
        """By id, the number of rows that it takes. None is the whole picture."""
        self._assign()
        self.count = self.length[None]

    @cached_property
    def sizes(self) -> dict[str, tuple[int, int]]:
        """Each box's extent across the flow and along it."""
        sizes = {id: _size_of(box) for id, box in self.boxes.items()}
        if not self.upright:
            return {id: (height, width) for id, (width, height) in sizes.items()}
        even = [id for id in self.main if SIGN < sizes[id][0] <= _EVENED]
        widest: dict[str | None, int] = {}
        for id in even:
            frame = self.boxes[id].frame
            widest[frame] = max(widest.get(frame, 0), sizes[id][0])
        return sizes | {id: (widest[self.boxes[id].frame], sizes[id][1]) for id in even}

    def last_row(self, id: str) -> int:
        return self.row[id] + self.length[id] - 1

    def lanes(self) -> dict[tuple[str, str], range]:
        """For each value, given as a box and its label, the rows that it passes on the way to its last use."""
        return {
            (link.source, link.label): range(self.row[link.source] + 1, self.row[link.target])
            for link in sorted(self.view.links, key=lambda link: self.row[link.target])
        }

    def _main_path(self) -> dict[str, str | None]:
        """The path from an input to an output that does the most work."""
        score: dict[str, float] = {}
        before: dict[str, str | None] = {}
        for id, box in self.boxes.items():
            before[id] = best = max(self.sources[id], key=score.__getitem__, default=None)
            heavy = box.shape == "fork" or box.family in ("weights", "attention", "recurrent")
            work = 4 if heavy else 1.5 if box.family == "input" else 1
            score[id] = work + (0 if best is None else score[best])
        path: dict[str, str | None] = {}
        following = None
        at = max(score, key=lambda id: score[id] + 2 * self.boxes[id].output, default=None)
        while at is not None:
            path[at], following, at = following, at, before[at]
        return path

    def _assign(self) -> None:
        """A frame takes its rows as one piece, so that nothing enters or leaves it sideways for want of room."""
        members: dict[str | None, dict[str, list[str]]] = {None: {}}
        members.update((frame.id, {}) for frame in self.view.frames)
        downstream = set(self.main)
        for id in self.boxes:
            path = (*self.around[id], id)
            for frame, member in zip((None, *path), path):
                members[frame].setdefault(member, [])
            for source in self.sources[id]:
                other = (*self.around[source], source)
                level = next(level for level, pair in enumerate(zip(path, other)) if pair[0] != pair[1])
                members[path[level - 1] if level else None][path[level]].append(other[level])
            if id in downstream or not downstream.isdisjoint(self.sources[id]):
                downstream.update(path)
        row, length = self.row, self.length
        for frame, inside in reversed(members.items()):
            for member, feeding in inside.items():
                row[member] = max((row[source] + length[source] for source in feeding), default=0)
            needed: dict[str, int] = {}
            for member, feeding in reversed(inside.items()):
                fork = member in self.boxes and self.boxes[member].shape == "fork"
                if (
                    member in needed and member not in downstream and not fork
                ):  # a side input waits for its use
                    row[member] = needed[member] - length[member]
                for source in feeding:
                    needed[source] = min(needed.get(source, row[member]), row[member])
            length[frame] = max((row[member] + length[member] for member in inside), default=0)
        for frame, inside in members.items():
            for member in inside:
                row[member] += 0 if frame is None else row[frame]


def _size_of(box: Box) -> tuple[int, int]:
    """Its width and height, both even so that its centre is on a whole pixel."""
    if box.shape in ("sign", "fork"):
        return (SIGN, SIGN) if box.shape == "sign" else (0, 0)
    lines = lines_of(box)
    rim = RIM * (box.output + (box.shape == "block"))
    width = max(96, max(line.width for line in lines) + 2 * PADDING[0]) + 2 * rim
    height = sum(line.height for line in lines) + 2 * PADDING[1] + 2 * rim + 7 * bool(box.messages)
    return int(width / 2 + 1) * 2, (height + 1) // 2 * 2


def heading_of(frame: Frame) -> list[Line]:
    return [Line(frame.title, "title"), *[Line(frame.detail, "detail", "muted")] * bool(frame.detail)]


def heading_size(frame: Frame) -> tuple[int, int]:
    lines = heading_of(frame)
    return int(max(line.width for line in lines)) + 1, sum(line.height for line in lines)
