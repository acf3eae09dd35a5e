"""Has Graphviz order each row and place it sideways.

A value that passes a row by gets a slot there, its lane. All its uses share the lane, so a mask that feeds
a hundred blocks costs one line.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TypeAlias

from modelviz.graphlib.base.errors import ModelvizError
from modelviz.render.picture.layout.rows import Rows, heading_size
from modelviz.render.picture.text_metrics import width_of

Value: TypeAlias = tuple[str, str]
"""A box, and the label of one of its outputs."""

SPACING = 18
"""Between neighbours in a row."""

FRAME_PADDING = 12
PORT_SPACING = 16
ARRIVAL_SPACING = 24
LEFT_RIGHT_HEADING = 40

_MAIN, _LANE, _CHAIN = 4000, 500, 300
"""Edge weights. Graphviz narrows a frame with a weight of 128, and must bend none of these for that."""


@dataclass(eq=False, slots=True)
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
        if self.upright:
            self._make_room_for_headings()
        if self.all:
            self._place()
        self.in_row: list[list[Slot]] = [[] for _ in range(rows.count)]
        for slot in self.all:
            self.in_row[slot.row].append(slot)
        self._line_up_lanes()

    def _box_slot(self, id: str) -> Slot:
        box = self.rows.boxes[id]
        width, height = self.rows.sizes[id]
        labels = self.labels.get(id, [""])
        beside = 0
        if self.upright and any(labels):
            widths = [int(width_of(label, "detail")) + PORT_SPACING for label in labels]
            beside = 2 * (sum(widths) if len(labels) > 2 else max(widths) + 8)
            width = max(width, beside if len(labels) > 2 else 0)
        elif len(labels) > 1:
            width = max(width, 2 * PORT_SPACING * len(labels))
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
        for id in sorted(rows.boxes, key=lambda id: id not in rows.main):
            for frame in rows.around[id]:
                if rows.row[frame] == rows.row[id]:
                    first.setdefault(frame, id)
        for each in rows.view.frames:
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
        """Each joins neighbouring rows. The heavier it is, the more Graphviz wants it straight."""
        rows = self.rows
        uses = Counter(link.source for link in rows.view.links)
        edges = []
        for (source, label), lane in self.lanes.items():
            main = rows.main.get(source) in self.targets[source, label]
            main_until = rows.row[rows.main[source] or source] if main else 0
            for above, below in zip(lane, lane[1:]):
                edges.append(
                    (above, below, _MAIN if below.row < main_until else 2 if above is lane[0] else _LANE)
                )
            for target in self.targets[source, label]:
                slot = self.slots[target]
                chain = uses[source] == 1 and len(rows.sources[target]) == 1
                weight = _MAIN if rows.main.get(source) == target else _CHAIN if chain else 1
                edges.append((lane[slot.row - 1 - lane[0].row], slot, weight))
        return sorted(edges, key=lambda edge: -edge[2])

    def _place(self) -> None:
        import graphviz

        from modelviz.render.picture.run_graphviz import run_graphviz

        rows = self.rows
        names = {slot: f"s{index}" for index, slot in enumerate(self.all)}
        graph = graphviz.Digraph()
        margin = str(FRAME_PADDING + 2 if self.upright else LEFT_RIGHT_HEADING)
        graph.attr(newrank="true", splines="none", nodesep=str(SPACING / 72))
        if len(names) > 1000:
            graph.attr(mclimit="0.2")
        graph.attr("node", shape="box", label="", fixedsize="true", height="0.1")
        graphs: dict[str | None, graphviz.Digraph] = {None: graph}
        for index, frame in enumerate(rows.view.frames):
            graphs[frame.id] = graphviz.Digraph(f"cluster_{index}", graph_attr={"margin": margin})
        main = [self.slots[id] for id in reversed(rows.main)]
        for slot in dict.fromkeys([*main, *self.all]):
            graphs[slot.frame].node(names[slot], width=f"{max(slot.room, 2 * slot.heading) / 72:.3f}")
        for frame in reversed(rows.view.frames):
            graphs[frame.parent].subgraph(graphs[frame.id])
        edges = self._edges()
        for above, below, weight in edges:
            graph.edge(names[above], names[below], weight=str(weight))
        if len(heads := _heads(self.all, edges)) > 1:  # Graphviz would start each piece in the first row
            for head in heads:
                graph.edge("top", names[head], minlen=str(head.row + 1))
        placed = [
            line.split() for line in run_graphviz(graph.source, "plain").decode(errors="replace").splitlines()
        ]
        try:
            x = {words[1]: float(words[2]) for words in placed if words[:1] == ["node"]}
            for slot, name in names.items():
                slot.x = round(x[name] * 72)
        except (LookupError, ValueError):
            raise ModelvizError("Graphviz gave no usable layout; try --format dot or mermaid") from None
        for above, below, _ in sorted(edges, key=lambda edge: edge[0].row):
            if abs(above.x - below.x) <= 2:  # Graphviz rounds
                below.x = above.x


def _heads(slots: list[Slot], edges: list[tuple[Slot, Slot, int]]) -> list[Slot]:
    """The topmost slot of each connected piece, from the top down."""
    neighbours: dict[Slot, list[Slot]] = {slot: [] for slot in slots}
    for above, below, _ in edges:
        neighbours[above].append(below)
        neighbours[below].append(above)
    heads = []
    for slot in sorted(slots, key=lambda slot: slot.row):
        heads += [slot] * (slot in neighbours)
        pending = [slot]
        while pending:
            pending += neighbours.pop(pending.pop(), ())
    return heads
