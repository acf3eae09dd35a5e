"""What the page says of each node and block, and its list of diagnostics."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cache
from pathlib import PurePath
from typing import Any, TypeAlias

from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.ir.op import signature_of, spell_option
from modelviz.graphlib.ir.report import NodeReport, Report
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import spell
from modelviz.render.picture.fold.words.wording import parameter_count
from modelviz.render.picture.formats.html.sheet import Sheet
from modelviz.render.picture.view import Box, Frame
from modelviz.render.text.diagnostics import Sources, tally
from modelviz.render.text.styled import clipped, printable

Row: TypeAlias = tuple[str, str] | tuple[str, str, int]
"""A label, a value, and the number of the entry that the label leads to."""

_MOST_ROWS = 200
_TOTAL = "trainable in all"


def quoted(report: Report) -> list[object]:
    """The source lines and options that the page shows and a picture doesn't, for its fingerprint."""
    places = [entry.node.location for entry in report.nodes.values()]
    places += [group.location for group in report.model.groups.values()]
    places += [diagnostic.location for diagnostic in report.diagnostics]
    options = (_options(entry, report) for id, entry in report.nodes.items() if entry.node.twin in (None, id))
    return [*map(_Quotes(report).at, dict.fromkeys(places)), *options]


class _Quotes:
    def __init__(self, report: Report) -> None:
        self._folder = os.path.dirname(os.path.abspath(report.model.path)) if report.model.path else None
        self._sources = Sources()
        self.at = cache(self._at)

    def _at(self, location: Location | None) -> tuple[str, str] | None:
        """The place and its line. A file is named from the model's folder, so no local path shows."""
        if location is None or not location.line:
            return None
        path = PurePath(os.path.abspath(location.file))
        near = self._folder and path.is_relative_to(self._folder)
        name = path.relative_to(self._folder or "").as_posix() if near else path.name
        line = self._sources.line(location) or ""
        start = (location.column or 1) - 1 if len(line) > 300 else 0  # a JSON file may be one long line
        text = line[start : start + 300].strip() + "…" * (len(line) > start + 300)
        return printable(f"{name}:{location.line}"), printable(text.replace("\t", " "))


class Details:
    """An entry for each node that the sheet stands for, and for each block."""

    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self._report = sheet.report
        self._layers = sheet.outline.layers
        self._quotes = _Quotes(sheet.report)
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
        self._arriving: dict[str, dict[Row, None]] = {}
        for link in sheet.view.links:
            for id in {*sheet.around[link.target], link.target} - {*sheet.around[link.source]}:
                self._arriving.setdefault(id, {})[self._item_row(link.source, link.template)] = None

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
            Parameters=[(_TOTAL, _count(report.parameters))],
            Unchecked=[self._node_row(id, id, report.nodes[id].result.unchecked) for id in report.unchecked],
        )
        facts = [counted(len(report.nodes), "node"), parameter_count(report.parameters), *tally([report])]
        return {
            "facts": " · ".join(filter(None, facts)),
            "notice": self._sheet.view.notice,
            "overview": {"name": clipped(report.model.name, 200), "kind": "model", "sections": overview},
            "entries": entries,
            "diagnostics": list(map(self._diagnostic, report.diagnostics)),
        }

    def _count_copies(self) -> Iterator[tuple[str, int]]:
        """For each node of a first copy, how many copies it stands for."""
        pending = [(part, 1) for part in self._sheet.outline.root.children]
        while pending:
            part, around = pending.pop()
            pending += ((child, around * part.copies) for child in part.children)
            if not part.children:
                yield self._layers.entries[part.start].node.id, around * part.copies

    def _entry_for(self, node: str | None) -> int | None:
        """A node of a later copy leads to its twin in the first."""
        if node not in self._layers.numbers:
            return None
        shown = self._sheet.outline.shown_for(self._layers.numbers[node])
        return self._of_node.get(self._layers.entries[shown].node.id)

    def _node_row(self, node: str, label: str, value: object) -> Row:
        entry = self._entry_for(node)
        row = clipped(label, 200), clipped(value, 300)
        return row if entry is None else (*row, entry)

    def _item_row(self, id: str, value: str) -> Row:
        return (clipped(id, 200), value, self._of_item[id]) if id in self._of_item else ("input", value)

    def _node(self, entry: NodeReport) -> dict[str, Any]:
        node, edges, result = entry
        report, copies = self._report, self._copies[node.id]
        weights: list[Row] = []
        for param in result.params:
            state = (
                f", shared with {param.owner}" if param.owner else "" if param.trainable else ", not trained"
            )
            weights.append(
                (clipped(param.name), clipped(f"{param.dtype or '?'}{spell(param.shape)}{state}", 300))
            )
        number = self._layers.numbers[node.id]
        total = self._layers.parameters(number, number + 1)  # with weights that are nodes of their own
        slots = signature_of(type(node.op)).names if report.model.dialect.is_native and len(edges) > 1 else ()
        inputs = []
        for edge in edges:
            slot = f"{slots[edge.slot]}: " if edge.slot < len(slots) else ""
            name = slot + report.nodes[edge.source].output_name(edge.output)
            inputs.append(self._node_row(edge.source, name, report.carried(edge)))
        names = result.ports or node.output_names or ["output"] * len(result.outputs)
        remarks = [f"Repeated {copies:,} times. This is the first copy."] * (copies > 1)
        remarks += [f"Unchecked: {printable(result.unchecked)}"] * bool(result.unchecked)
        return {
            "name": printable(node.id),
            "kind": clipped(node.op.kind),
            "copies": copies,
            "remarks": remarks,
            "sections": _sections(
                Options=_options(entry, report),
                Inputs=inputs,
                Outputs=[
                    (clipped(name), clipped(output, 300)) for name, output in zip(names, result.outputs)
                ],
                Parameters=[*weights, (_TOTAL, _count(total))] if weights or total != 0 else [],
            ),
            "source": self._quotes.at(node.location),
        }

    def _block(self, item: Frame | Box) -> dict[str, Any]:
        """An open block, or a box that stands for several nodes."""
        if isinstance(item, Frame):
            box, part = self._sheet.cards[item.id].box, self._sheet.parts[item.id]
            holds = [(each.title, "", self._of_item[each.id]) for each in self._members[item.id]]
            kind, copies = part.kind, part.copies
            weights: list[Row] = [(_TOTAL, _count(self._layers.parameters(part.start, part.stop)))]
        else:
            box, kind, copies, weights = item, "", 1, []
            holds = [(clipped(id, 200), "", self._of_node[id]) for id in item.nodes]
        group = self._report.model.groups.get(item.id)
        return {
            "name": printable(item.id),
            "kind": f"{clipped(kind)} block".strip(),
            "remarks": [f"Repeated {copies:,} times. The first copy is drawn."] * (copies > 1),
            "sections": _sections(
                Inputs=list(self._arriving.get(item.id, ())),
                Outputs=[("output", template) for template in box.templates],
                Parameters=weights,
                Holds=[(label, self._kind(entry), entry) for label, _, entry in holds],
            ),
            "source": self._quotes.at(group.location if group else None),
        }

    def _kind(self, entry: int) -> str:
        node = self._subjects[entry][1]
        return clipped(node.node.op.kind) if node else "block"

    def _diagnostic(self, diagnostic: Diagnostic) -> dict[str, Any]:
        origin = diagnostic.origin
        return {
            "severity": diagnostic.severity,
            "code": diagnostic.code,
            "node": diagnostic.node and printable(diagnostic.node),
            "entry": self._entry_for(diagnostic.node),
            "message": printable(diagnostic.message),
            "notes": list(map(printable, diagnostic.notes)),
            "help": diagnostic.help and printable(diagnostic.help),
            "origin": origin and self._node_row(origin, origin, diagnostic.label or "it comes from here"),
            "source": self._quotes.at(diagnostic.location),
        }


def _options(entry: NodeReport, report: Report) -> list[Row]:
    """An importer's ops keep their own records as options, so only their description is shown."""
    op = entry.node.op
    if report.model.dialect.is_native and op.kind != "input" and not entry.result.unchecked:
        return [(key, clipped(spell_option(value), 300)) for key, value in op.options().items()]
    return [("", clipped(op.describe(), 300))] if op.describe() else []


def _sections(**sections: list[Row]) -> list[tuple[str, list[Row]]]:
    def cut(rows: list[Row]) -> list[Row]:
        more = len(rows) - _MOST_ROWS
        return [*rows[:_MOST_ROWS], ("", f"and {more:,} more")] if more > 0 else rows

    return [(heading, cut(rows)) for heading, rows in sections.items() if rows]


def _count(size: Size) -> str:
    return f"{size:,}" if isinstance(size, int) else clipped(size, 300)
