"""Spaces the rows. Between two of them come labels, the ends of frames, tracks, headings and arrowheads."""

from __future__ import annotations

from modelviz.render.picture.layout.column.columns import Columns
from modelviz.render.picture.layout.column.rows import Rows, heading_size
from modelviz.render.picture.layout.column.wires import Wires
from modelviz.render.picture.text_metrics import width_of

TRACK = 8
_CLEAR = 11
_ARROW = 18
_LEAST = 22


class Heights:
    def __init__(self, columns: Columns, wires: Wires) -> None:
        rows, upright, track_counts = columns.rows, columns.upright, wires.track_counts
        thickness, labels = [0] * rows.count, [0] * rows.count
        for slot in columns.slots.values():
            thickness[slot.row] = max(thickness[slot.row], slot.height - 2 * slot.sink)
        for link in rows.view.links:
            if link.label:
                row = rows.row[link.source]
                labels[row] = max(labels[row], 12 if upright else int(width_of(link.label, "detail")) + 6)
        above, below = self._margins(rows, thickness, upright)
        opening, closing = [0] * (rows.count + 1), [0] * rows.count
        for id in above:
            opening[rows.row[id]] = max(opening[rows.row[id]], above[id])
            closing[rows.last_row(id)] = max(closing[rows.last_row(id)], below[id])
        self.centres: list[int] = []
        self.tracks: list[int] = []
        """Below each row, where the first track runs."""
        least = _ARROW - 2 if rows.view.compact or rows.plan.tight else _LEAST if upright else _LEAST + 4
        y = opening[0]
        for row in range(rows.count):
            self.centres.append(y + thickness[row] // 2)
            y += thickness[row] + labels[row] + closing[row]
            only_forks = (
                upright
                and rows.view.compact
                and not (row in wires.turns_into_a_box or labels[row] or closing[row])
            )
            first = _CLEAR - 2 * only_forks
            self.tracks.append(y + first)
            if row + 1 < rows.count:
                turns = track_counts[row] and first + TRACK * (track_counts[row] - 1)
                if opening[row + 1]:
                    y += turns + _CLEAR + 2 + opening[row + 1]
                else:
                    y += max(
                        turns + (_CLEAR + 1 if only_forks else min(least, _ARROW)),
                        least * bool(thickness[row]),
                    )
        self.total = y
        self.frames: dict[str, tuple[int, int]] = {}
        """Each frame's top and bottom."""
        for id in above:
            first, last = rows.row[id], rows.last_row(id)
            top = self.centres[first] - thickness[first] // 2 - above[id]
            self.frames[id] = top, self.centres[last] + thickness[last] // 2 + labels[last] + below[id]

    @staticmethod
    def _margins(rows: Rows, thickness: list[int], upright: bool) -> tuple[dict[str, int], dict[str, int]]:
        """How far each frame reaches above its first row and below its last, around the frames inside it."""
        above = {frame.id: 0 for frame in rows.view.frames}
        below = dict(above)
        for frame in reversed(rows.view.frames):
            id, parent = frame.id, frame.parent
            first, last = rows.row[id], rows.last_row(id)
            width, height = heading_size(frame)
            if upright:
                above[id] += height + (12 if thickness[first] or above[id] else 2)
            else:
                above[id] += 16
                below[id] += max(0, width - sum(thickness[first : last + 1]) - below[id])
            below[id] += _CLEAR + 20 * frame.loops
            if parent is not None and rows.row[parent] == first:
                above[parent] = max(above[parent], above[id])
            if parent is not None and rows.last_row(parent) == last:
                below[parent] = max(below[parent], below[id])
        return above, below
