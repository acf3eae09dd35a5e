"""Gives each box a slot in its row, and places the slots sideways.

A value that passes a row by gets a slot there, its lane. All its uses share the lane, so a mask that feeds
a hundred blocks costs one line.
"""

from __future__ import annotations

from dataclasses import dataclass

from modelviz.render.picture.layout.column.chains import Item, Tie, place
from modelviz.render.picture.layout.column.rows import Rows, heading_size
from modelviz.render.picture.layout.paths import work_of
from modelviz.render.picture.layout.piece import Value
from modelviz.render.picture.text_metrics import width_of

FRAME_PADDING = 12
LOOP_ROOM = 24
PORT_SPACING = 16
ARRIVAL_SPACING = 24
_WIDE = 280

SIDE_ENTRY = 18
"""The room beside a sign for an arrow that comes down and turns into it."""


@dataclass(eq=False, repr=False, slots=True)
class Slot:
    """The place of a box or a lane in a row."""

    row: int
    frame: str | None
    width: int = 0
    height: int = 0
    room: int = 2
    """Its width with the labels beside it."""
    heading: int = 0
    """How much must stay clear to the left of its middle, for its frame's heading."""
    x: int = 0
    shift: int = 0
    """How far its middle is from its x. A frame's main path need not run down its middle."""
    drift: int = 0
    """How far from its x a frame's main path leaves it."""
    sink: int = 0
    """How far its middle is below that of its row."""


class Columns:
    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.upright = rows.upright
        self.targets: dict[Value, list[str]] = {}
        for link in rows.view.links:
            self.targets.setdefault((link.source, link.label), []).append(link.target)
        self.labels: dict[str, list[str]] = {}
        for source, label in self.targets:
            self.labels.setdefault(source, []).append(label)
        self.slots = {id: self._box_slot(id) for id in rows.boxes}
        self.lanes = {value: self._lane(value, passed) for value, passed in rows.lanes().items()}
        """For each value, its source's slot and then one in each row that it passes."""
        self.all = [*self.slots.values(), *(slot for lane in self.lanes.values() for slot in lane[1:])]
        self.taps = self._taps() if self.upright else set()
        if self.upright:
            self._make_room_for_headings()
        self.sides: dict[str | None, tuple[int, int]] = {}
        """How far each frame reaches to the left and right. None is the whole picture."""
        self._place()
        self.in_row: list[list[Slot]] = [[] for _ in range(rows.count)]
        for slot in self.all:
            self.in_row[slot.row].append(slot)
        self._line_up_lanes()

    def _box_slot(self, id: str) -> Slot:
        box = self.rows.boxes[id]
        width, height = self.rows.sizes[id]
        if frame := self.rows.frames.get(id):
            shift, drift = width // 2 - int(frame.axis), int(frame.drift)
            return Slot(self.rows.row[id], box.frame, width, height, width, shift=shift, drift=drift)
        if box.shape != "sign" and id == self.rows.view.boxes[0].id:
            height = max(height, self.rows.plan.first_height)
        labels = self.labels.get(id, [""])
        beside = 0
        if self.upright and any(labels):
            widths = [int(width_of(label, "detail")) + PORT_SPACING for label in labels]
            beside = 2 * (sum(widths) if len(labels) > 2 else max(widths) + 8)
            if len(labels) > 2 and beside > _WIDE:  # its main output may have to leave off its middle
                beside = max(_WIDE, sum(widths) // 2 * 2)
            width = max(width, beside if len(labels) > 2 else 0)
        elif len(labels) > 1:
            width = max(width, 2 * PORT_SPACING * len(labels) - 16)
        if not self.upright and box.shape in ("layer", "block"):  # room for arrowheads above each other
            width = max(width, 14 + 20 * (min(len(self.rows.sources[id]), 4) - 1))
        if self.upright and box.shape in ("layer", "block") and 3 < len(self.rows.sources[id]) < 9:
            width = max(width, 28 + 14 * (len(self.rows.sources[id]) - 1))  # room for the arrowheads
        if box.shape == "sign":
            is_under_a_heading = (
                not self.upright and box.frame and self.rows.row[box.frame] == self.rows.row[id]
            )
            beside = max(beside, width + 2 * SIDE_ENTRY - (0 if is_under_a_heading else 16))
        return Slot(self.rows.row[id], box.frame, width, height, max(width, beside, 2))

    def _lane(self, value: Value, passed: range) -> list[Slot]:
        """A lane runs in its source's frames until they end, and enters those that hold its last use."""
        rows = self.rows
        last = max(self.targets[value], key=rows.row.__getitem__)
        frames = [*reversed(rows.around[value[0]]), *reversed(rows.around[last])]
        frames.sort(key=rows.length.__getitem__)
        lane = [self.slots[value[0]]]
        for row in passed:
            lane.append(Slot(row, next((f for f in frames if rows.row[f] <= row <= rows.last_row(f)), None)))
        return lane

    def _make_room_for_headings(self) -> None:
        """A heading stands to the left of the line that enters its frame."""
        rows = self.rows
        first: dict[str, str] = {}
        for id in rows.boxes:
            for frame in rows.around[id]:
                if rows.row[frame] == rows.row[id] and (frame not in first or id == rows.spines[frame][0]):
                    first[frame] = id
        for each in rows.view.frames:
            if each.is_inset:  # no line enters it
                continue
            slot = self.slots[first[each.id]]
            spread = min(slot.width // 2, ARRIVAL_SPACING * (len(rows.sources[first[each.id]]) - 1))
            slot.heading = max(slot.heading, heading_size(each)[0] + 8 + max(spread, 0))

    def _line_up_lanes(self) -> None:
        """Residual edges that follow each other down one side of a frame do so at one distance."""
        outermost: dict[tuple[str | None, int], list[list[Slot]]] = {}
        for source, *lane in self.lanes.values():
            if lane and lane[0].frame and all((s.x, s.frame) == (lane[0].x, lane[0].frame) for s in lane):
                side = 1 if lane[0].x > source.x else -1
                if not any((other.x - slot.x) * side > 0 for slot in lane for other in self.in_row[slot.row]):
                    outermost.setdefault((lane[0].frame, side), []).append(lane)
        for (_, side), lanes in outermost.items():
            x = side * max(side * lane[0].x for lane in lanes)
            for slot in [slot for lane in lanes if abs(lane[0].x - x) < 60 for slot in lane]:
                slot.x = x

    def _edges(self) -> list[tuple[Slot, Slot, int]]:
        """Each joins neighbouring rows. The stronger it is, the sooner it is made straight."""
        rows = self.rows
        edges = []
        for (source, label), lane in self.lanes.items():
            targets = self.targets[source, label]
            onward = rows.paths.next.get(source)
            on_path = rows.row[onward] if onward in targets and onward else 0
            straight = 5 if source in rows.main else 4
            for above, below in zip(lane, lane[1:]):
                strength = straight if below.row < on_path else 1 if above is lane[0] else 3
                edges.append((above, below, strength))
            for target in targets:
                slot = self.slots[target]
                strength = straight if target == onward else 2 if len(rows.sources[target]) == 1 else 0
                edges.append((lane[slot.row - 1 - lane[0].row], slot, strength))
        return edges

    def _taps(self) -> set[Slot]:
        """The ends of side branches from many rows to one box. Straight lines would make them a wide staircase."""
        ends: dict[str, list[Slot]] = {}
        for (source, label), (target, *others) in self.targets.items():
            is_a_side_box = source not in self.rows.main and self.rows.boxes[source].shape in (
                "layer",
                "block",
            )
            if (
                is_a_side_box
                and not (label or others or source in self.rows.frames)
                and len(self.lanes[source, label]) > 1
            ):
                ends.setdefault(target, []).append(self.slots[source])
        return {slot for slots in ends.values() if len({slot.row for slot in slots}) > 2 for slot in slots}

    def _ends_beyond_frames(self) -> dict[Slot, int]:
        """For each box in the last row of a frame, the last row that its path feeds."""
        rows, head = self.rows, self.rows.paths.head
        last = {id: s for id, s in self.slots.items() if s.frame and rows.last_row(s.frame) == s.row}
        ends: dict[str, int] = {}
        for link in rows.view.links if last else ():
            ends[head[link.source]] = max(ends.get(head[link.source], 0), rows.row[link.target])
        return {slot: ends.get(head[id], 0) for id, slot in last.items()}

    def _place(self) -> None:
        """From the innermost frames outwards. Each x counts from its frame's axis until the end."""
        rows = self.rows
        frames = {frame.id: frame for frame in rows.view.frames}
        paths: dict[str | None, tuple[str | None, ...]] = {None: (None,)}
        for frame in frames.values():
            paths[frame.id] = (*paths[frame.parent], frame.id)
        works = {slot: work_of(rows.boxes[id]) for id, slot in self.slots.items()}
        items: dict[Slot | str | None, Item] = {}
        inside: dict[str | None, list[Item]] = {id: [] for id in paths}
        signs = {self.slots[id] for id, box in rows.boxes.items() if box.shape == "sign"}
        for order, slot in enumerate(self.all):
            reach = max(slot.room // 2 - slot.shift, slot.heading), slot.room // 2 + slot.shift
            items[slot] = Item(range(slot.row, slot.row + 1), *reach, works.get(slot, 0), order)
            items[slot].is_a_sign, items[slot].is_a_tap = slot in signs, slot in self.taps
            inside[slot.frame].append(items[slot])
        for link in rows.view.returns if self.upright else ():
            if link.source in self.slots and link.source != link.target:
                items[self.slots[link.source]].leads_back = True
        for slot, row in self._ends_beyond_frames().items():
            items[slot].until = row
        edges: dict[str | None, list[tuple[Slot, Slot, int]]] = {id: [] for id in paths}
        for edge in self._edges():
            shared = [a for a, b in zip(paths[edge[0].frame], paths[edge[1].frame]) if a == b]
            edges[shared[-1]].append(edge)

        def seen_from(frame: str | None, slot: Slot) -> tuple[Item, int]:
            """The item of `frame` that holds `slot`, and how far the slot is from that item's x."""
            outermost, *inner = (*paths[slot.frame][len(paths[frame]) :], slot)
            return items[outermost], sum(items[each].x for each in inner)

        for id in reversed(paths):
            ties = []
            for above, below, strength in edges[id]:
                (upper, start), (lower, end) = seen_from(id, above), seen_from(id, below)
                loose = rows.plan.single_file and (upper.work or lower.work)
                ties.append(Tie(upper, lower, above.row, start + above.drift, end, 0 if loose else strength))
            axis = [seen_from(id, self.slots[box])[0] for box in rows.spines[id]]
            place(
                inside[id],
                ties,
                [item for item in inside[id] if item.work] if rows.plan.single_file else axis[:1],
            )
            left = max((item.left - item.x for item in inside[id]), default=0)
            right = max((item.right + item.x for item in inside[id]), default=0)
            if id is not None:
                heading = 0 if self.upright else heading_size(frames[id])[1] - 2
                heading += heading_size(frames[id])[0] + 8 if id in rows.plan.widened else 0
                room = LOOP_ROOM * frames[id].loops
                left, right = left + FRAME_PADDING + heading + room // 2, right + FRAME_PADDING + room
                short = (
                    heading_size(frames[id])[0] + 24 - left - right
                    if frames[id].is_inset and self.upright
                    else 0
                )
                left, right = (side + max(0, short + 1) // 2 for side in (left, right))
                items[id] = Item(range(rows.row[id], rows.last_row(id) + 1), left, right, 1, axis[0].order)
                inside[frames[id].parent].append(items[id])
            self.sides[id] = -left, right
        for id, path in paths.items():
            x = sum(items[each].x for each in path[1:])
            self.sides[id] = self.sides[id][0] + x, self.sides[id][1] + x
        for slot in self.all:
            slot.x = items[slot].x + sum(items[each].x for each in paths[slot.frame][1:])
