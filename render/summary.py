"""The summary: a row for each layer, with a repeated block shown once, and the model's totals."""

from __future__ import annotations

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from modelviz.graphlib.costs import Costs, costs_of
from modelviz.graphlib.diagnostics import counted
from modelviz.graphlib.model import Group
from modelviz.graphlib.report import NodeReport, Report
from modelviz.graphlib.sizes import Size, is_unknown
from modelviz.render.fold.parts import span
from modelviz.render.reports.text import COLOURS, printable

if TYPE_CHECKING:
    from rich.console import RenderableType

HEADINGS = ("Layer", "Op", "Output", "Parameters", "Memory", "Multiply-adds")
_LONGEST_FORMULA = 60

Member: TypeAlias = Group | NodeReport


class Row(NamedTuple):
    depth: int
    name: str
    op: str
    outputs: Sequence[str]
    costs: Costs
    mark: str = ""
    """One of error, warning and unchecked, or nothing."""

    def figures(self) -> tuple[str, str, str]:
        costs = self.costs
        frozen = f"({_count(costs.frozen)})" if costs.frozen != 0 else ""
        parameters = " ".join(filter(None, (_count(costs.trainable) if costs.trainable != 0 else "", frozen)))
        memory = _memory(costs.parameter_bytes) if costs.parameter_bytes != 0 else ""
        return parameters, memory, _brief(_count(costs.multiply_adds)) if costs.multiply_adds != 0 else ""


class Outline:
    def __init__(self, report: Report, depth: int | None) -> None:
        self.report, self.depth = report, depth
        self.members: dict[str | None, list[Member]] = {None: []}
        self.marks = dict.fromkeys(report.unchecked, "unchecked")
        for severity in "warning", "error":
            self.marks.update(
                {d.node: severity for d in report.diagnostics if d.node and d.severity == severity}
            )
        for entry in report.nodes.values():
            member: Member = entry
            group = entry.node.group
            while group is not None and group not in self.members:
                self.members[group] = [member]
                member = report.model.groups[group]
                group = member.parent
            self.members[group].append(member)

    def rows(self) -> list[Row]:
        rows = []
        pending = self._runs(0, self.members[None])
        while pending:
            depth, run = pending.pop()
            member = run[0]
            if isinstance(member, NodeReport):
                rows.append(self._node(depth, member))
                continue
            copies = [each for each in run if isinstance(each, Group)]
            inside = [entry for copy in copies for entry in self._within(copy)]
            marked = [self.marks[entry.node.id] for entry in inside if entry.node.id in self.marks]
            closed = not marked and (member.opaque or (self.depth is not None and depth >= self.depth))
            shown = self._shown_in(member, bool(marked))
            times = len(copies) if len(copies) > 1 else member.repeat
            name = span(member.name, copies[-1].name) + ("" if times is None else f" × {times:,}")
            outputs = [str(output) for output in inside[-1].result.outputs[:1]]
            mark = "" if shown else min(marked, default="")
            rows.append(Row(depth, name, member.kind, outputs, costs_of(inside), mark))
            pending += [] if closed else self._runs(depth + 1, shown)
        return rows

    def _shown_in(self, group: Group, marked: bool) -> list[Member]:
        """Of a repeat, the first copy stands for all, unless a later one is at fault."""
        members = self.members[group.id]
        if group.repeat is None:
            return members
        first, *later = members
        if faulty := [copy for copy in later if marked and self._newly_marked(copy)]:
            return [first, *faulty]
        return self.members[first.id] if isinstance(first, Group) else []

    def _runs(self, depth: int, members: Sequence[Member]) -> list[tuple[int, list[Member]]]:
        """What gets a row, the last first: a layer, a block, or an imported model's identical blocks."""
        shown = (member for member in members if isinstance(member, Group) or self._matters(member))
        return [(depth, list(run)) for _, run in groupby(shown, self._likeness)][::-1]

    def _matters(self, entry: NodeReport) -> bool:
        return not entry.node.plumbing or bool(entry.result.params) or entry.node.id in self.marks

    def _likeness(self, member: Member) -> object:
        if isinstance(member, NodeReport) or self.report.model.declared:
            return id(member)
        entries = [entry for entry in self._within(member) if self._matters(entry)]
        if any(entry.node.id in self.marks for entry in entries):
            return id(member)
        layers = [(e.node.op.kind, list(map(str, e.result.outputs)), costs_of([e])) for e in entries]
        return member.kind, re.sub(r"\d+", "", member.name), layers

    def _newly_marked(self, copy: Member) -> bool:
        entries = self._within(copy) if isinstance(copy, Group) else [copy]
        return any(self.marks.get(entry.node.id) in ("error", "warning") for entry in entries)

    def _within(self, group: Group) -> list[NodeReport]:
        entries, pending = [], self.members[group.id][::-1]
        while pending:
            member = pending.pop()
            if isinstance(member, Group):
                pending += reversed(self.members[member.id])
            else:
                entries.append(member)
        return entries

    def _node(self, depth: int, entry: NodeReport) -> Row:
        node, result = entry.node, entry.result
        name = self.report.model.name_within(node.id, node.group or "")
        owner = next((param.owner for param in result.params if param.owner), None)
        op = f"{node.op.kind} (shares {owner})" if owner else node.op.kind
        outputs = [f"{port}: {output}" for port, output in zip(result.ports, result.outputs)]
        return Row(
            depth,
            name,
            op,
            outputs or [str(result.outputs[0])],
            costs_of([entry]),
            self.marks.get(node.id, ""),
        )


def totals(report: Report) -> list[tuple[str, str]]:
    costs = costs_of(report.nodes.values())
    lines = [
        ("Trainable parameters", _count(costs.trainable)),
        ("Non-trainable", _count(costs.frozen)),
        ("Parameter memory", _memory(costs.parameter_bytes)),
        ("Activation memory", _memory(costs.activation_bytes)),
        ("Multiply-adds", _count(costs.multiply_adds)),
    ]
    return lines + [("Not counted", counted(len(report.unchecked), "unchecked node"))] * bool(
        report.unchecked
    )


def table(report: Report, depth: int | None = None) -> RenderableType:
    from rich import box
    from rich.console import Group as Stack
    from rich.table import Table
    from rich.text import Text

    layers = Table(
        title=Text(printable(report.model.name), "bold"), title_justify="left", box=box.SIMPLE_HEAD
    )
    for index, heading in enumerate(HEADINGS):
        layers.add_column(heading, justify="right" if index > 2 else "left", overflow="fold")
    for row in Outline(report, depth).rows():
        name = Text.assemble("  " * row.depth, printable(row.name))
        if row.mark:
            name.append(f" ({row.mark})", COLOURS.get(row.mark, COLOURS["note"]))
        outputs = Text("\n".join(map(printable, row.outputs)))
        layers.add_row(name, Text(printable(row.op)), outputs, *map(Text, row.figures()))
    sums = Table.grid(padding=(0, 2), pad_edge=True)
    sums.add_column(no_wrap=True)
    sums.add_column(overflow="fold")
    for label, figure in totals(report):
        sums.add_row(label, Text(figure))
    return Stack(layers, sums)


def markdown(report: Report, depth: int | None = None) -> str:
    lines = [f"| {' | '.join(HEADINGS)} |", "|---|---|---|--:|--:|--:|"]
    for row in Outline(report, depth).rows():
        name = "&emsp;" * row.depth + _literal(row.name) + (f" **({row.mark})**" if row.mark else "")
        outputs = "<br>".join(
            f"`{output}`" if "`" not in output and "|" not in output else _literal(output)
            for output in row.outputs
        )
        lines.append(f"| {' | '.join((name, _literal(row.op), outputs, *map(_literal, row.figures())))} |")
    return (
        "\n".join((*lines, "", *(f"- {label}: {_literal(figure)}" for label, figure in totals(report))))
        + "\n"
    )


def _literal(text: str) -> str:
    """`text` with nothing that Markdown or HTML would act on."""
    return re.sub(
        r"[\\`*\[\]<>|&~$@:!#]|(?<!\w)_|_(?!\w)", lambda mark: f"&#{ord(mark[0])};", printable(text)
    )


def _count(size: Size) -> str:
    if isinstance(size, int):
        return f"{size:,}"
    return "unknown" if is_unknown(size) else re.sub(r"\b\d{4,}\b", lambda n: f"{int(n[0]):,}", size.text)


def _brief(figure: str) -> str:
    return figure if len(figure) <= _LONGEST_FORMULA else figure[: _LONGEST_FORMULA - 3] + "..."


def _memory(size: Size) -> str:
    if not isinstance(size, int):
        return _count(size) + " bytes" * (not is_unknown(size))
    units = ("bytes", "KiB", "MiB", "GiB", "TiB")
    power = min(max(size.bit_length() - 1, 0) // 10, len(units) - 1)
    return f"{size} bytes" if power == 0 else f"{Decimal(size) / 1024**power:,.1f} {units[power]}"
