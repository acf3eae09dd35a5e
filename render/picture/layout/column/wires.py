"""Decides where each link leaves, turns and arrives, sideways. Links turn only between rows, on tracks."""

from __future__ import annotations

from itertools import takewhile
from typing import NamedTuple

from modelviz.render.picture.layout.column.columns import (
    ARRIVAL_SPACING,
    PORT_SPACING,
    SIDE_ENTRY,
    Columns,
    Slot,
)
from modelviz.render.picture.layout.column.rows import SIGN
from modelviz.render.picture.layout.piece import Value
from modelviz.render.picture.text_metrics import width_of

_CORNER = 14
"""No link meets a box closer to its corner than this."""

_STUB = 15
"""The least room for a bend and an arrowhead."""

_MOST_HANGING = 32
_MOST_AT_A_SIDE, _ABOVE_EACH_OTHER = 5, 10


class Arrival(NamedTuple):
    x: int
    sideways: bool = False
    """It comes down beside its target, and turns into it."""
    drop: int = 0
    """How far below the target's middle it does so."""


class Wires:
    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._rows = rows = columns.rows
        self.xs = {value: [slot.x for slot in lane] for value, lane in columns.lanes.items()}
        """Where each value is as it leaves its source's row, and each row that it passes."""
        self.label_before: set[Value] = set()
        """The values whose label stands on the left of their line."""
        for source, labels in columns.labels.items():
            self._leave(source, labels)
        into: dict[str, list[Value]] = {}
        for value, targets in columns.targets.items():
            for target in targets:
                into.setdefault(target, []).append(value)
        self.arrivals: dict[tuple[Value, str], Arrival] = {}
        self._entering: list[list[tuple[int, int, Value]]] = [[] for _ in range(rows.count)]
        """In each row, from where to where values run into the sides of boxes."""
        self._closed_at_the_sides = {
            *rows.frames,
            *(id for link in rows.view.returns for id in link[:2]),
        }
        """The arrows that lead back in a loop need the sides of their boxes."""
        self._value_in = {slot: value for value, lane in columns.lanes.items() for slot in lane[1:]}
        self.sideways: set[Value] = set()
        """The values that leave their box by its side."""
        for value, (slot, *lane) in columns.lanes.items():
            if slot in columns.taps and self._is_clear(value, lane[0].x, value[0]):
                self.sideways.add(value)
                self.xs[value][0] = x = lane[0].x
                self._entering[slot.row].append((min(x, slot.x), max(x, slot.x), value))
        for target, values in into.items():
            self._arrive(target, values)
        self.tracks: dict[tuple[Value, int], int] = {}
        """The track on which a value turns below a row."""
        self._turning: list[list[tuple[int, int, Value]]] = [[] for _ in range(rows.count)]
        self.track_counts = [0] * rows.count
        self.turns_into_a_box: set[int] = set()
        """The rows below which an arrowhead follows a turn."""
        self._lay_tracks()
        if rows.upright:
            self._let_tall_boxes_hang()

    def x_above(self, value: Value, row: int) -> int:
        return self.xs[value][row - 1 - self._rows.row[value[0]]]

    def _leave(self, source: str, labels: list[str]) -> None:
        """Several outputs leave side by side, in the order of where they go, and the main one in the middle."""
        if len(labels) < 2:
            return
        columns = self._columns
        centre = columns.slots[source].x

        def heading(value: Value) -> int:
            lane = self.xs[value]
            return lane[1] if len(lane) > 1 else columns.slots[columns.targets[value][0]].x

        values = sorted(((source, label) for label in labels), key=heading)
        offsets = [0]
        for value in values[:-1]:
            between = columns.upright and len(offsets) > 1
            offsets.append(offsets[-1] + PORT_SPACING + int(width_of(value[1], "detail")) * between)
        straight = min(range(len(values)), key=lambda index: abs(heading(values[index]) - centre))
        if self._rows.boxes[source].shape == "sign":  # it has one value, and no room for two lines
            offsets = [0] * len(values)
        start = -offsets[straight]
        if columns.upright and len(values) > 2:  # the outer labels stay under the box
            first, last = (int(width_of(each[1], "detail")) + 5 for each in (values[0], values[-1]))
            half = columns.slots[source].width // 2
            start = max(first - half, min(start, half - last - offsets[-1]))
        for value, offset in zip(values, offsets):
            self.xs[value][0] = centre + start + offset
        self.label_before.add(values[0])

    def _arrive(self, target: str, values: list[Value]) -> None:
        slot, shape = self._columns.slots[target], self._rows.boxes[target].shape
        coming = {value: self.x_above(value, slot.row) for value in values}
        nearest = sorted(values, key=lambda value: abs(coming[value] - slot.x))
        if shape == "fork":
            self.arrivals.update({(value, target): Arrival(slot.x) for value in values})
            return
        if shape == "sign":
            self._arrive_at_sign(target, coming)
            return
        if self._rows.upright and target not in self._closed_at_the_sides:
            for side in 1, -1:
                self._arrive_at_side(target, [v for v in nearest[1:] if (coming[v] - slot.x) * side > 0])
            values = nearest = [value for value in nearest if (value, target) not in self.arrivals]
        reach = max(0, slot.width // 2 - (_CORNER if self._rows.upright else _CORNER // 2))
        step = max(1, min(ARRIVAL_SPACING, reach // max(1, len(values) - 1)))
        ports: list[int] = []
        for index, value in enumerate(nearest):
            x = coming[value]
            side = 1 if x > slot.x else -1
            inner = max((side * (port - slot.x) for port in ports), default=-step)
            outer = sum((coming[other] - slot.x) * side > 0 for other in nearest[index + 1 :])
            straight = inner + min(step, 10) <= abs(x - slot.x) <= reach - outer * step
            shared = len(values) > 1 and not ports
            port = x if straight else slot.x + side * min(reach, max(inner + step, step // 2 * shared))
            ports.append(port)
            self.arrivals[value, target] = Arrival(port)

    def _arrive_at_side(self, target: str, nearest: list[Value]) -> None:
        """Those that come down clear of a box turn into its side, the outermost lowest. It grows to take them."""
        slot = self._columns.slots[target]
        clear = takewhile(lambda v: self._is_clear(v, self.x_above(v, slot.row), target), reversed(nearest))
        values = list(clear) if len(nearest) <= _MOST_AT_A_SIDE else []
        behind = 4 * (self._rows.boxes[target].shape == "block")  # the card behind it is no target
        spread = _ABOVE_EACH_OTHER * (len(values) - 1)
        slot.height = max(slot.height, spread + 18 + behind)
        for index, value in enumerate(values):
            drop = (spread - behind) // 2 - _ABOVE_EACH_OTHER * index
            self._enter(value, target, self.x_above(value, slot.row), drop)

    def _enter(self, value: Value, target: str, x: int, drop: int = 0) -> None:
        slot = self._columns.slots[target]
        self.arrivals[value, target] = Arrival(x, True, drop)
        self._entering[slot.row].append((min(x, slot.x), max(x, slot.x), value))

    def _arrive_at_sign(self, target: str, coming: dict[Value, int]) -> None:
        """One value comes in from above, and one at each side. A sign has no more."""
        slot = self._columns.slots[target]
        ordered = sorted(coming, key=coming.__getitem__)
        top = ordered[1] if len(ordered) == 3 else min(ordered, key=lambda value: abs(coming[value] - slot.x))
        for index, value in enumerate(ordered):
            side, x = 1 if index > ordered.index(top) else -1, coming[value]
            if value == top:
                self.arrivals[value, target] = Arrival(slot.x)
            elif (x - slot.x) * side > 0 and self._is_clear(value, x, target):
                self._enter(value, target, x)
            else:
                self._enter(value, target, slot.x + side * (slot.width // 2 + SIDE_ENTRY - 2))

    def _is_clear(self, value: Value, x: int, target: str) -> bool:
        """Whether a line can come down at `x` and reach the target's side."""
        columns, rows = self._columns, self._rows
        box, around = columns.slots[target], rows.around[target]
        low, high = min(x, box.x) - 8, max(x, box.x) + 8
        side = 1 if x > box.x else -1

        def is_in_the_way(slot: Slot) -> bool:
            if slot.frame and slot.frame not in around:
                return (slot.x - box.x) * side > 0
            if passing := self._value_in.get(slot):  # a line that it has to cross anyway is not
                was_beyond = (self.x_above(passing, box.row) - x) * side > 0
                is_its_own = passing == value and slot.x == x
                is_near = abs(slot.x - x) < 9 or abs(slot.x - box.x) < box.width // 2 + _STUB
                return (
                    low - 1 < slot.x < high + 1
                    and not is_its_own
                    and (is_near or was_beyond or passing == value)
                )
            return abs(slot.x + slot.shift - (low + high) / 2) < (slot.room + high - low) / 2

        begins_a_frame = box.frame and rows.row[box.frame] == box.row and not rows.upright
        return not (
            abs(x - box.x) < box.width // 2 + _STUB
            or ((box.heading or begins_a_frame) and side < 0)
            or any(abs(x - edge) < 8 for frame in around for edge in columns.sides[frame])
            or any(is_in_the_way(slot) for slot in columns.in_row[box.row] if slot is not box)
            or any(
                start < high and low < end and box.x not in (start, end) and other != value
                for start, end, other in self._entering[box.row]
            )
        )

    def _lay_tracks(self) -> None:
        turns: list[dict[Value, list[int]]] = [{} for _ in range(self._rows.count)]
        for value, xs in self.xs.items():
            first = self._rows.row[value[0]]
            moves = [(first + index, xs[index], xs[index + 1]) for index in range(len(xs) - 1)]
            for target in self._columns.targets[value]:
                row = self._rows.row[target]
                moves.append((row - 1, self.x_above(value, row), self.arrivals[value, target].x))
                if moves[-1][1] != moves[-1][2]:
                    self.turns_into_a_box.add(row - 1)
            for row, start, end in moves:
                if start != end:
                    turns[row].setdefault(value, [start]).append(end)
        for row, turning in enumerate(turns):
            laid: list[tuple[int, int, int]] = []
            for value in _upper_first(turning):
                low, high = min(turning[value]), max(turning[value])
                track = max(
                    (t + 1 for start, end, t in laid if start < high + 6 and low < end + 6), default=0
                )
                laid.append((low, high, track))
                self._turning[row].append((low, high, value))
                self.tracks[value, row] = track
                self.track_counts[row] = max(self.track_counts[row], track + 1)

    def _let_tall_boxes_hang(self) -> None:
        """A tall side box, such as a shortcut, reaches down beside the next row if only its own line is there."""
        columns, rows = self._columns, self._rows
        borders = {
            row for frame in rows.view.frames for row in (rows.row[frame.id] - 1, rows.last_row(frame.id))
        }
        for (id, label), (slot, *lane) in columns.lanes.items():
            if (
                not lane
                or label
                or id in rows.main
                or len(rows.sources[id]) > 1
                or slot.row in borders
                or slot in columns.taps
            ):
                continue
            low, high = slot.x - slot.width // 2 - 8, slot.x + slot.width // 2 + 8
            below = [other for other in columns.in_row[slot.row + 1] if other is not lane[0]]
            spans = [(s.x + s.shift - s.room // 2, s.x + s.shift + s.room // 2) for s in below]
            spans += (each[:2] for each in (*self._turning[slot.row], *self._entering[slot.row + 1]))
            spans += (columns.sides[s.frame] for s in below if s.frame and s.frame not in rows.around[id])
            if not any(start < high and low < end for start, end in spans) and id not in rows.frames:
                beside = max(
                    0, *(s.height for s in columns.in_row[slot.row] if s is not slot and not s.sink), SIGN
                )
                slot.sink = (
                    max(0, min(slot.height - beside, _MOST_HANGING * any(s.height for s in below))) // 2
                )


def _upper_first(turning: dict[Value, list[int]]) -> list[Value]:
    """An order of tracks in which lines that move the same way don't cross, and none comes down onto another."""
    waiting = sorted(
        turning, key=lambda v: (0, -turning[v][0]) if turning[v][1] > turning[v][0] else (1, turning[v][0])
    )
    starts = {turning[value][0]: value for value in waiting}
    order: dict[Value, None] = {}
    for value in waiting:
        chain = {value: None}
        while True:
            beneath = (starts.get(end + near) for end in turning[value][1:] for near in range(-3, 4))
            if (first := next((v for v in beneath if v and v not in order and v not in chain), None)) is None:
                break
            value = first
            chain[value] = None
        order.update(dict.fromkeys(reversed(chain)))
    return list(order)
