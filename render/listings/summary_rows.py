"""The rows of the summary: one for each layer, with a repeated block listed once."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, TypeAlias

from modelviz.graphlib.analysis.costs import Costs, costs_of
from modelviz.graphlib.ir.model import Group
from modelviz.graphlib.ir.report import NodeReport, Report
from modelviz.render.text.styled import span

Member: TypeAlias = Group | NodeReport

_MOST_OUTPUTS = 4


class Row(NamedTuple):
    depth: int
    name: str
    op: str
    outputs: Sequence[str]
    costs: Costs
    mark: str = ""
    """One of error, warning and unchecked, or nothing."""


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
            times = len(copies) if len(copies) > 1 else member.copies or member.repeat
            name = span(member.name, copies[-1].name) + ("" if times is None else f" × {times:,}")
            outputs = self._given_by(copies[-1])
            mark = "" if shown else min(marked, default="")
            rows.append(Row(depth, name, member.kind, outputs, costs_of(inside), mark))
            pending += [] if closed else self._runs(depth + 1, shown)
        return rows

    def _given_by(self, group: Group) -> list[str]:
        """The values that leave it. Of a repeat, those that leave its last copy."""
        while (group.repeat or group.copies) and isinstance(last := self.members[group.id][-1], Group):
            group = last
        inside = self._within(group)
        ids = {entry.node.id for entry in inside}
        leaving = [
            output
            for entry in (inside[-1:] if group.repeat or group.copies else inside)
            for index, output in enumerate(entry.result.outputs)
            if not ids.issuperset(self._users.get((entry.node.id, index), ()))
        ]
        values = [each for each in leaving if each.value is None] or leaving or inside[-1].result.outputs[:1]
        more = [f"and {len(values) - _MOST_OUTPUTS + 1:,} more"] if len(values) > _MOST_OUTPUTS else []
        return [*map(str, values[: _MOST_OUTPUTS - len(more)]), *more]

    @cached_property
    def _users(self) -> dict[tuple[str, int], list[str | None]]:
        """For each value, the nodes that take it. None stands for the model's caller."""
        users: dict[tuple[str, int], list[str | None]] = {
            (o.node, o.output): [None] for o in self.report.outputs
        }
        for id, entry in self.report.nodes.items():
            for edge in entry.edges:
                users.setdefault((edge.source, edge.output), []).append(id)
        return users

    def _shown_in(self, group: Group, marked: bool) -> list[Member]:
        """Of a repeat, the first copy stands for all, unless a later one is at fault."""
        members = self.members[group.id]
        if group.repeat is None and group.copies is None:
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
        if isinstance(member, NodeReport) or self.report.model.dialect.is_native:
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
