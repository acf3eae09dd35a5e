"""One side of a comparison: a report as a tree of groups and layers, with what tells layers apart."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from modelviz.graphlib.model import Group, Node
from modelviz.graphlib.op import Op, spell_option
from modelviz.graphlib.report import NodeReport, Report
from modelviz.graphlib.values import OPS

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
        declared = report.model.declared
        for id, entry in report.nodes.items():
            node, parent = entry.node, self._group(entry.node.group)
            self.layers[id] = layer = Part(id, _own_name(node), node.op.kind, parent, entry)
            parent.members.append(layer)
            traits = () if declared else (_stem(layer.name), str(entry.result.outputs))
            layer.likeness = numbers[layer.kind, *self.options(node.op).items(), traits]
        for group in reversed(self.groups.values()):
            inside = tuple(member.likeness for member in group.members)
            group.likeness = inside[0] if group.repeat is not None else numbers[group.kind, inside]
            _mark_automatic(group.members, declared)

    def options(self, op: Op) -> Mapping[str, str]:
        """The options that are set, as text. An importer's own op has only its description."""
        if id(op) not in self._options:
            if _is_ours(op):
                self._options[id(op)] = {key: spell_option(value) for key, value in op.options().items()}
            else:
                self._options[id(op)] = {"options": words} if (words := op.describe()) else {}
        return self._options[id(op)]

    def _group(self, id: str | None) -> Part:
        missing: list[Group] = []
        while id is not None and id not in self.groups:
            missing.append(self.report.model.groups[id])
            id = missing[-1].parent
        part = self.groups[id]
        for group in reversed(missing):
            part.members.append(Part(group.id, group.name, group.kind, part, repeat=group.repeat))
            self.groups[group.id] = part = part.members[-1]
        return part


def describe(op: Op) -> str:
    """The options by their names, as a reviewer would look for them in the file."""
    return Op.describe(op) if _is_ours(op) else op.describe()


def _is_ours(op: Op) -> bool:
    return OPS.get(op.kind) is type(op)


def _own_name(node: Node) -> str:
    return node.id[len(node.group) + 1 :] if node.group and node.id.startswith(node.group) else node.id


def _stem(name: str) -> str:
    """
    >>> _stem("dense_1"), _stem("/features/features.3/Conv"), _stem("conv1")
    ('dense', '/features/features/Conv', 'conv1')
    """
    return _NUMBERING.sub("", name)


def _mark_automatic(siblings: list[Part], declared: bool) -> None:
    """Ours are `dense_0`, `dense_1`. An imported model's may be `0`, `1`, or `dense`, `dense_1`."""
    if declared:
        for part in siblings:
            op, _, count = part.name.rpartition("_")
            part.automatic = part.is_copy or (op == part.kind and count.isdecimal())
        return
    stems = [_stem(part.name) for part in siblings]
    counted = {stem for stem, part in zip(stems, siblings) if stem != part.name}
    for stem, part in zip(stems, siblings):
        part.automatic = stem in counted
