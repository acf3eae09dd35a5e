"""The rows of the summary: one for each layer, with a repeated block listed once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

from modelviz.graphlib.analysis.costs import Costs, costs_of
from modelviz.graphlib.ir.model import Group
from modelviz.graphlib.ir.report import NodeReport, Report
from modelviz.render.summary.figures import Work
from modelviz.render.summary.repeat import Repeat
from modelviz.render.text.styled import span

Member: TypeAlias = Group | NodeReport

_MOST_OUTPUTS = 4


class Row(NamedTuple):
    depth: int
    name: str
    op: str
    outputs: Sequence[str]
    costs: Costs
    """Its multiply-adds are those of one sample."""
    mark: str = ""
    """One of error, warning and unchecked, or nothing."""


class Outline:
    def __init__(self, report: Report, depth: int | None) -> None:
        self.report, self.depth = report, depth
        self._known: dict[int, Costs] = {}
        self._work = Work(report)
        self._repeats = None
        if not report.model.dialect.is_native:  # a declared model says what it repeats
            from modelviz.render.summary.folded import Repeats

            self._repeats = Repeats(report)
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
            first = run.members[0]
            if isinstance(first, NodeReport) and run.copies == 1:
                rows.append(self._node(depth, first))
                continue
            inside = [entry for member in run.members for entry in self._within(member)]
            marked = [self.marks[entry.node.id] for entry in inside if entry.node.id in self.marks]
            block = first if isinstance(first, Group) and run.period == 1 else None
            is_opaque = block is not None and block.opaque
            closed = not marked and (is_opaque or (self.depth is not None and depth >= self.depth))
            shown = self._shown_in(block, bool(marked)) if block else run.members[: run.period]
            name, kind = self._heading(run)
            last = run.members[-1]
            outputs = self._given_by(last) if isinstance(last, Group) else self._node(depth, last).outputs
            mark = "" if shown else min(marked, default="")
            rows.append(Row(depth, name, kind, outputs, self._costs(inside), mark))
            pending += [] if closed else self._runs(depth + 1, shown)
        return rows

    def _heading(self, run: Repeat[Member]) -> tuple[str, str]:
        """Copies of a block and a layer or two, such as a running sum, go by the block's name."""
        blocks = [member for member in run.members if isinstance(member, Group)]
        blocks = blocks if len(blocks) == run.copies and run.period <= 3 else []
        ends = blocks or run.members[: run.period if run.period > 1 else None]
        copies = run.copies if run.copies > 1 else blocks[0].copies or blocks[0].repeat
        times = "" if copies is None else f" × {run.times or f'{copies:,}'}"
        kind = ", ".join(filter(None, [blocks[0].kind if blocks else "", run.note]))
        return span(self._name(ends[0]), self._name(ends[-1])) + times, kind

    def _costs(self, entries: Sequence[NodeReport]) -> Costs:
        costs = costs_of(entries, self._known)
        return costs._replace(multiply_adds=self._work.of_one(costs.multiply_adds))

    def _name(self, member: Member) -> str:
        if isinstance(member, Group):
            return member.name
        return self.report.model.name_within(member.node.id, member.node.group or "")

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

    def _runs(self, depth: int, members: Sequence[Member]) -> list[tuple[int, Repeat[Member]]]:
        """What gets a row, the last first: a layer, a block, or an imported model's copies of either."""
        shown = [member for member in members if isinstance(member, Group) or self._matters(member)]
        if self._repeats is None:
            return [(depth, Repeat([member])) for member in reversed(shown)]
        return [(depth, run) for run in self._repeats.among(shown, self._within)][::-1]

    def _matters(self, entry: NodeReport) -> bool:
        return not entry.node.plumbing or bool(entry.result.params) or entry.node.id in self.marks

    def _newly_marked(self, copy: Member) -> bool:
        return any(self.marks.get(entry.node.id) in ("error", "warning") for entry in self._within(copy))

    def _within(self, outer: Member) -> list[NodeReport]:
        entries, pending = [], [outer]
        while pending:
            member = pending.pop()
            if isinstance(member, Group):
                pending += reversed(self.members[member.id])
            else:
                entries.append(member)
        return entries

    def _node(self, depth: int, entry: NodeReport) -> Row:
        node, result = entry.node, entry.result
        owner = next((param.owner for param in result.params if param.owner), None)
        has_a_window = node.op.family == "pool" or "conv" in node.op.kind.lower()
        words = node.op.kind, has_a_window and node.op.describe(), owner and f"(shares {owner})"
        op = " ".join(word for word in words if word)
        outputs = [f"{port}: {output}" for port, output in zip(result.ports, result.outputs)]
        return Row(
            depth,
            self._name(entry),
            op,
            outputs or [str(result.outputs[0])],
            self._costs([entry]),
            self.marks.get(node.id, ""),
        )
