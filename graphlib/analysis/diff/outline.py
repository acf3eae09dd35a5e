"""One side of a comparison: a report as a tree of groups and layers, with what tells layers apart."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field

from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.ir.model import Group, Node
from modelviz.graphlib.ir.op import Op, spell_option
from modelviz.graphlib.ir.report import Edge, NodeReport, Report
from modelviz.graphlib.ops.unchecked import Unknown

_NUMBERING = re.compile(r"(?:^|[_./:#@])\d+(?![^_./])")


@dataclass(eq=False, slots=True)
class Part:
    """A layer, which has an `entry`, or a group, which has `members`."""

    id: str
    name: str
    kind: str
    parent: Part | None
    entry: NodeReport | None = None
    repeat: int | None = None
    members: list[Part] = field(default_factory=list)
    automatic: bool = False
    """Its name holds a count, so it may change when another layer is inserted."""
    likeness: int = 0
    """Equal for parts that look the same, whatever their names and inputs."""
    twin: Part | None = None
    """The same part in the other model."""

    @property
    def copies(self) -> list[Part]:
        return [self] if self.repeat is None else self.members

    @property
    def is_copy(self) -> bool:
        return self.parent is not None and self.parent.repeat is not None


class Numbers(dict[Hashable, int]):
    """Gives each distinct value a small number."""

    def __missing__(self, key: Hashable) -> int:
        self[key] = len(self)
        return self[key]


class Outline:
    def __init__(self, report: Report, numbers: Numbers) -> None:
        """The two outlines of a comparison share their `numbers`."""
        self.report = report
        self.root = Part("", "", "", None)
        self.layers: dict[str, Part] = {}
        self.groups: dict[str | None, Part] = {None: self.root}
        self._options: dict[int, Mapping[str, str]] = {}
        declared = report.model.dialect.is_native
        for entry in _without_plumbing(report):
            node, parent = entry.node, self._group(entry.node.group)
            self.layers[node.id] = layer = Part(node.id, _own_name(node), node.op.kind, parent, entry)
            parent.members.append(layer)
            traits = () if declared else (_stem(layer.name), str(entry.result.outputs))
            layer.likeness = numbers[layer.kind, *self.options(node.op).items(), traits]
        for group in reversed(self.groups.values()):
            inside = tuple(member.likeness for member in group.members)
            group.likeness = inside[0] if group.repeat is not None else numbers[group.kind, inside]

    def parts(self) -> Iterator[Part]:
        return (member for group in self.groups.values() for member in group.members)

    def options(self, op: Op) -> Mapping[str, str]:
        """The options that are set, as text."""
        if id(op) not in self._options:
            self._options[id(op)] = _options(op)
        return self._options[id(op)]

    def _group(self, id: str | None) -> Part:
        missing: list[Group] = []
        while id is not None and id not in self.groups:
            missing.append(self.report.model.groups[id])
            id = missing[-1].parent
        part = self.groups[id]
        for group in reversed(missing):
            kind = group.kind if self.report.model.dialect.is_native else _stem(group.kind) or "block"
            part.members.append(Part(group.id, group.name, kind, part, repeat=group.repeat))
            self.groups[group.id] = part = part.members[-1]
        return part


def mark_automatic(*sides: Outline) -> None:
    """Our counted names are `dense_0`, `dense_1`. An imported model's may be `0`, `1`, or `dense`, `dense_1`."""
    imported = [part for side in sides if not side.report.model.dialect.is_native for part in side.parts()]
    counted = {stem for part in imported if (stem := _stem(part.name)) != part.name}
    for side in sides:
        for part in side.parts():
            op, _, count = part.name.rpartition("_")
            ours = op == part.kind and count.isdecimal()
            part.automatic = part.is_copy or (
                ours if side.report.model.dialect.is_native else _stem(part.name) in counted
            )


def describe(op: Op) -> str:
    """The options by their names, as a reviewer would look for them. A traced call has only a description."""
    return ", ".join(f"{key}={value}" for key, value in _options(op).items()).removeprefix("description=")


def _options(op: Op) -> dict[str, str]:
    if isinstance(op, Source):
        return {"optional": "true"} if op.template.optional else {}
    return (
        {} if isinstance(op, Unknown) else {key: spell_option(value) for key, value in op.options().items()}
    )


def _without_plumbing(report: Report) -> Iterator[NodeReport]:
    """The nodes, less an imported model's bookkeeping. An edge from that comes from its first input instead."""
    outputs = {output.node for output in report.outputs}
    behind: dict[str, Edge | None] = {}
    for id, entry in report.nodes.items():
        if behind and any(edge.source in behind for edge in entry.edges):
            through = ((behind.get(edge.source, edge), edge.slot) for edge in entry.edges)
            entry = entry._replace(edges=tuple(edge._replace(slot=slot) for edge, slot in through if edge))
        if entry.node.plumbing and entry.result.parameters == 0 and id not in outputs:
            behind[id] = entry.edges[0] if entry.edges else None
        else:
            yield entry


def _own_name(node: Node) -> str:
    return node.id[len(node.group) + 1 :] if node.group and node.id.startswith(node.group) else node.id


def _stem(name: str) -> str:
    """
    >>> _stem("dense_1"), _stem("/features/features.3/Conv"), _stem("conv1")
    ('dense', '/features/features/Conv', 'conv1')
    """
    return _NUMBERING.sub("", name)
