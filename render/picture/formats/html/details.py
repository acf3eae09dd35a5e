"""What the page says of each node and block, and its list of diagnostics."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import zip_longest
from typing import Any, TypeAlias

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.ir.op import signature_of, spell_option
from modelviz.graphlib.ir.report import NodeReport, Report
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import spell
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.words.wording import parameter_count
from modelviz.render.picture.formats.html.quotes import Quotes
from modelviz.render.picture.formats.html.sheet import Sheet
from modelviz.render.picture.formats.html.undrawn import Records, neighbours, parts_for_groups
from modelviz.render.picture.view import Box, Frame
from modelviz.render.text.diagnostics import tally
from modelviz.render.text.styled import clipped, printable

Row: TypeAlias = tuple[str, str] | tuple[str, str, int | str]
"""A label, a value, and what the label leads to: an entry by its number, or anything by its id."""

_MOST_ROWS = 200
_NUMBERS = re.compile(r"\d+")


def quoted(report: Report) -> list[object]:
    """The source lines and options that the page shows and a picture doesn't, for its fingerprint."""
    places = [entry.node.location for entry in report.nodes.values()]
    places += [group.location for group in report.model.groups.values()]
    places += [diagnostic.location for diagnostic in report.diagnostics]
    places += [place.location for diagnostic in report.diagnostics for place in diagnostic.related]
    options = (_options(entry, report) for id, entry in report.nodes.items() if entry.node.twin in (None, id))
    return [*map(Quotes(report).at, dict.fromkeys(places)), *options]


class Details:
    """An entry for each node that the sheet stands for, and for each block."""

    def __init__(self, sheet: Sheet, whole: Report, only: str | None) -> None:
        """Under `--only`, the sheet has that one block of the `whole` model."""
        self._whole, self._only = whole, only and clipped(only, 200)
        self._sheet = sheet
        self._report = sheet.report
        self._layers = sheet.outline.layers
        self._quotes = Quotes(sheet.report)
        self._spellings: dict[int, tuple[object, str]] = {}
        self._subjects: list[tuple[Frame | Box, NodeReport | None]] = []
        self._of_item: dict[str, int] = {}
        self._of_node: dict[str, int] = {}
        self._members: dict[str | None, list[Frame | Box]] = {}
        for item in sheet.items:
            if isinstance(item, Box) and item.shape == "fork":
                continue
            self._members.setdefault(item.frame if isinstance(item, Box) else item.parent, []).append(item)
            self._of_item[item.id] = len(self._subjects)
            nodes = item.nodes if isinstance(item, Box) else ()
            if len(nodes) != 1:
                self._subjects.append((item, None))
            for id in nodes:
                self._of_node[id] = len(self._subjects)
                self._subjects.append((item, self._report.nodes[id]))
        self._copies = dict(self._count_copies())
        self._twins = list(map(sheet.outline.shown_for, range(len(self._layers.entries))))
        self._in_every_copy: dict[int, Size] = {}
        for number, twin in enumerate(self._twins):
            if (count := self._layers.parameters(number, number + 1)) != 0:
                self._in_every_copy[twin] = self._in_every_copy.get(twin, 0) + count
        self._output_names: dict[str, list[str]] = {}
        for output in sheet.report.outputs:
            self._output_names.setdefault(output.node, []).append(output.name)

    def data(self) -> dict[str, Any]:
        report = self._report
        entries = [
            {"item": self._sheet.places[item.id], **(self._node(entry) if entry else self._block(item))}
            for item, entry in self._subjects
        ]
        inputs = [entry for entry in report.nodes.values() if entry.node.op.kind == "input"]
        overview = _sections(
            Inputs=[self._node_row(e.node.id, e.node.id, e.result.outputs[0]) for e in inputs],
            Outputs=[self._node_row(each.node, each.name, each.tensor) for each in report.outputs],
            Parameters=[
                *[(f"trainable in {self._only}", _count(report.parameters))] * bool(self._only),
                ("trainable in the whole model", _count(self._whole.parameters)),
            ],
            Unchecked=[self._node_row(id, id, report.nodes[id].result.unchecked) for id in report.unchecked],
            Key=[(key.look, key.meaning) for key in self._sheet.legend],
        )
        inside = set(report.diagnostics)
        return {
            "facts": self._facts(),
            "notice": self._sheet.view.notice,
            "overview": {"name": clipped(report.model.name, 200), "kind": "model", "sections": overview},
            "entries": entries,
            "undrawn": self._undrawn(),
            "diagnostics": [self._diagnostic(each, each in inside) for each in self._whole.diagnostics],
        }

    def _facts(self) -> str:
        report, whole = self._report, self._whole
        size = [counted(len(report.nodes), "node"), parameter_count(report.parameters)]
        if not self._only:
            return " · ".join(filter(None, [*size, *tally([report])]))
        return f"{self._only}: {', '.join(filter(None, size))} · the whole model: {', '.join(tally([whole]))}"

    def _count_copies(self) -> Iterator[tuple[Part, int]]:
        """For each part, how many copies the first one stands for, with the repeats around it."""
        pending = [(part, 1) for part in self._sheet.outline.root.children]
        while pending:
            part, around = pending.pop()
            pending += ((child, around * part.copies) for child in part.children)
            yield part, around * part.copies

    @cached_property
    def _leaves(self) -> dict[int, Part]:
        return {part.start: part for part in self._copies if not part.children}

    def _drawn_for(self, number: int) -> int:
        """The entry of a layer, or of its twin in the first copy."""
        return self._of_node[self._layers.entries[self._twins[number]].node.id]

    def _undrawn(self) -> list[Any]:
        """Each record is a name, a kind, the entry that shows it, why it has none of its own, and its sections."""
        records, layers, report = Records(), self._layers, self._report
        for number, entry in enumerate(layers.entries):
            if self._twins[number] != number:
                shown, twin = self._drawn_for(number), layers.entries[self._twins[number]]
                own = [] if entry.result.params is twin.result.params else _weights(entry)
                sections = _sections(**self._wiring(entry), Parameters=own)
                records.add(
                    shown, (printable(entry.node.id), clipped(entry.node.op.kind), shown, "copy", sections)
                )
        for id, near in neighbours(report, layers.numbers).items() if layers.entries else ():
            entry, shown = report.nodes[id], self._drawn_for(near)
            sections = _sections(
                Options=_options(entry, report), **self._wiring(entry), Parameters=_weights(entry)
            )
            kind = clipped(entry.node.op.kind)
            records.add((shown, kind, _NUMBERS.sub("", id)), (printable(id), kind, shown, "hidden", sections))
        for id, part, start, stop in parts_for_groups(self._sheet.outline):
            if id not in self._of_item and id not in report.nodes:
                shown = self._of_item.get(part.id, self._drawn_for(start))
                why = "block" if self._twins[start] == start else "copy"
                kind = f"{clipped(report.model.groups[id].kind)} block".strip()
                sections = _sections(
                    Inputs=self._arriving(start, stop),
                    Outputs=self._leaving(id, start, stop),
                    Parameters=_weights(layers.entries[start]) if stop - start == 1 else [],
                    Holds=self._held(id, start, stop),
                )
                records.add((shown, kind), (printable(id), kind, shown, why, sections))
        return records.packed()

    def _spelt(self, value: object) -> str:
        """The copies of a repeat share their tensors, so each is spelt once, and kept so that its id stays its own."""
        if id(value) not in self._spellings:
            self._spellings[id(value)] = value, clipped(value, 300)
        return self._spellings[id(value)][1]

    def _node_row(self, node: str, label: str, value: object) -> Row:
        return clipped(label, 200), self._spelt(value), self._of_node.get(node, printable(node))

    def _wiring(self, entry: NodeReport) -> dict[str, list[Row]]:
        (node, edges, result), report = entry, self._report
        slots = signature_of(type(node.op)).names if report.model.dialect.is_native and len(edges) > 1 else ()
        inputs = []
        for edge in edges:
            slot = f"{slots[edge.slot]}: " if edge.slot < len(slots) else ""
            name = slot + report.nodes[edge.source].output_name(edge.output)
            inputs.append(self._node_row(edge.source, name, report.carried(edge)))
        names = node.output_names or result.ports or self._output_names.get(node.id) or ()
        named = zip_longest(names[: len(result.outputs)], result.outputs, fillvalue="output")
        return {
            "Inputs": inputs,
            "Outputs": [(printable(name), self._spelt(output)) for name, output in named],
        }

    def _arriving(self, start: int, stop: int) -> list[Row]:
        """What a range of layers takes from before it."""
        entries, feeds = self._layers.entries, self._layers.feeds
        outside = dict.fromkeys(
            feed for number in range(start, stop) for feed in feeds(number) if feed[0] < start
        )
        return [
            self._node_row(
                entries[n].node.id, entries[n].output_name(index), entries[n].result.outputs[index]
            )
            for n, index in outside
        ]

    def _leaving(self, group: str, start: int, stop: int) -> list[Row]:
        layers, level = self._layers, len(self._layers.path(group))
        numbers = [number for number in range(start, stop) if layers.last_use[number] >= stop] or [stop - 1]
        ends = ((number, 0) for number in numbers if layers.entries[number].result.outputs)
        return [("output", self._spelt(value)) for end in ends for value in layers.given(end, level)]

    def _held(self, group: str, start: int, stop: int) -> list[Row]:
        """The layers and blocks right inside a group that has no frame of its own."""
        model, level, rows = self._report.model, len(self._layers.path(group)), dict[str, Row]()
        for node, _, _ in self._layers.entries[start:stop]:
            inner = self._layers.path(node.group)[level:]
            id, kind = (inner[0], "block") if inner else (node.id, clipped(node.op.kind))
            rows[id] = printable(model.name_within(id, group)), kind, printable(id)
        return list(rows.values())

    def _trainable(self, part: Part) -> list[Row]:
        one, copies = self._layers.parameters(part.start, part.start + part.period), self._copies[part]
        if copies == 1:
            return [("trainable", _count(one))]
        every = sizes.total(
            self._in_every_copy.get(each.start, 0) for each in part.walk() if not each.children
        )
        return [
            ("trainable in one copy", _count(one)),
            (f"trainable in all {copies:,} copies", _count(every)),
        ]

    def _node(self, entry: NodeReport) -> dict[str, Any]:
        node, _, result = entry
        number = self._layers.numbers[node.id]
        part, weights = self._leaves[number], _weights(entry)
        remarks = [printable(text) for text in (part.label, part.description) if text]
        remarks += self._repeated(part)
        remarks += [f"Unchecked: {printable(result.unchecked)}"] * bool(result.unchecked)
        return {
            "name": printable(node.id),
            "kind": clipped(node.op.kind),
            "title": part.title,
            "copies": self._copies[part],
            "remarks": remarks,
            "sections": _sections(
                Options=_options(entry, self._report),
                **self._wiring(entry),
                Parameters=[*weights, *self._trainable(part)]
                if weights or number in self._in_every_copy
                else [],
            ),
            "source": self._quotes.at(node.location),
        }

    def _repeated(self, part: Part) -> list[str]:
        copies = self._copies[part]
        return [f"Repeated {copies:,} times. The first copy is drawn."] if copies > 1 else []

    def _block(self, item: Frame | Box) -> dict[str, Any]:
        """An open block, or a box that stands for several nodes."""
        remarks, weights = [], []
        if isinstance(item, Frame):
            box, part = self._sheet.cards[item.id].box, self._sheet.parts[item.id]
            holds = [(each.title, self._of_item[each.id]) for each in self._members[item.id]]
            kind, weights, start, stop = (
                part.kind,
                self._trainable(part),
                part.start,
                part.start + part.period,
            )
            remarks = [
                *(printable(text) for text in (part.label, part.description) if text),
                *self._repeated(part),
            ]
        else:
            box, kind = item, ""
            holds = [(clipped(id, 200), self._of_node[id]) for id in item.nodes]
            start, stop = self._layers.numbers[item.nodes[0]], self._layers.numbers[item.nodes[-1]] + 1
        group = self._report.model.groups.get(item.id)
        return {
            "name": printable(item.id),
            "kind": f"{clipped(kind)} block".strip(),
            "title": item.title,
            "remarks": remarks,
            "sections": _sections(
                Inputs=self._arriving(start, stop),
                Outputs=[("output", template) for template in box.templates],
                Parameters=weights,
                Holds=[(label, self._kind(entry), entry) for label, entry in holds],
            ),
            "source": self._quotes.at(group.location if group else None),
        }

    def _kind(self, entry: int) -> str:
        node = self._subjects[entry][1]
        return clipped(node.node.op.kind) if node else "block"

    def _diagnostic(self, diagnostic: Diagnostic, is_inside: bool) -> dict[str, Any]:
        origin, number = diagnostic.origin or "", self._layers.numbers.get(diagnostic.node or "")
        places = [(self._quotes.at(place.location), printable(place.message)) for place in diagnostic.related]
        outside = [f"this is outside {self._only}, so the picture doesn't show it"] * (not is_inside)
        return {
            "severity": diagnostic.severity,
            "code": diagnostic.code,
            "node": diagnostic.node and printable(diagnostic.node),
            "entry": None if number is None or not is_inside else self._drawn_for(number),
            "message": printable(diagnostic.message),
            "notes": [*map(printable, diagnostic.notes), *outside],
            "evidence": diagnostic.evidence and printable(diagnostic.evidence),
            "help": diagnostic.help and printable(diagnostic.help),
            "origin": self._node_row(origin, origin, diagnostic.label or "it comes from here")
            if origin in self._report.nodes
            else None,
            "source": self._quotes.at(diagnostic.location),
            "places": [(*quote, label) for quote, label in places if quote],
        }


def _weights(entry: NodeReport) -> list[Row]:
    rows: list[Row] = []
    for param in entry.result.params:
        state = f", shared with {param.owner}" if param.owner else "" if param.trainable else ", not trained"
        rows.append((printable(param.name), clipped(f"{param.dtype or '?'}{spell(param.shape)}{state}", 300)))
    return rows


def _options(entry: NodeReport, report: Report) -> list[Row]:
    """An importer's ops keep their own records as options, so only their description is shown."""
    op = entry.node.op
    if report.model.dialect.is_native and op.kind != "input" and not entry.result.unchecked:
        return [(key, clipped(spell_option(value), 300)) for key, value in op.options().items()]
    return [("", clipped(op.describe(), 300))] if op.describe() else []


def _sections(**sections: list[Row]) -> list[tuple[str, list[Row]]]:
    return [
        (heading, rows if len(rows) <= _MOST_ROWS else _cut(rows))
        for heading, rows in sections.items()
        if rows
    ]


def _cut(rows: list[Row]) -> list[Row]:
    return [*rows[:_MOST_ROWS], ("", f"and {len(rows) - _MOST_ROWS:,} more")]


def _count(size: Size) -> str:
    return f"{size:,}" if isinstance(size, int) else clipped(size, 300)
