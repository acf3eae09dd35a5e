"""A report's nodes, while they are being hidden, shown and named."""

from __future__ import annotations

import re
from collections.abc import Container, Hashable, Iterable, MutableSet, Set
from functools import cached_property

from modelviz.graphlib.ir.described import Described
from modelviz.graphlib.ir.model import Node
from modelviz.graphlib.ir.op import Family
from modelviz.graphlib.ir.report import Edge, NodeReport, Report
from modelviz.render.picture.fold.layers import flowing_into
from modelviz.render.picture.fold.source_names import SourceNames
from modelviz.render.picture.fold.words.names import POSITIONS, uncalled


class Draft:
    def __init__(self, report: Report, source: SourceNames) -> None:
        self.report = report
        """As its front end gave it."""
        self.source = source
        self.nodes = dict(report.nodes)
        self.returned = {output.node for output in report.outputs}
        self._owners: dict[str, str] = {}
        self.users: dict[str, list[str]] = {}
        for id, entry in self.nodes.items():
            for edge in entry.edges:
                self.users.setdefault(edge.source, []).append(id)

    def set(self, id: str, plumbing: bool, label: str | None = None) -> None:
        entry = self.nodes[id]
        self.nodes[id] = entry._replace(
            node=entry.node._replace(plumbing=plumbing, label=label or entry.node.label)
        )

    def present(self, id: str, kind: str, family: Family, options: str = "") -> None:
        """As another op."""
        entry, op = self.nodes[id], Described(options, {}, {}).presented_as(kind, family=family)
        self.nodes[id] = entry._replace(node=entry.node._replace(op=op))

    def hand_over_weights(self, id: str, layer: str) -> None:
        """A hidden parameter becomes the layer's own, so that a later call is seen to share it."""
        (node, edges, given), taker = self.nodes[id], self.nodes[layer]
        self._owners.setdefault(id, layer)
        params = (
            each._replace(owner=self._owners.get(each.owner or "", each.owner)) for each in given.params
        )
        result = taker.result._replace(
            params=(*taker.result.params, *params), parameters=taker.result.parameters + given.parameters
        )
        self.nodes[layer] = taker._replace(result=result)
        self.nodes[id] = NodeReport(node, edges, given._replace(params=(), parameters=0))

    def is_constant(self, id: str) -> bool:
        """Whether it is plumbing, as is all that feeds it. A module that only encodes positions counts as data."""
        pending, seen = [id], {id}
        while pending:
            node, _, result = self.report.nodes[pending.pop()]
            edges = flowing_into(self.nodes.get(node.id) or self.report.nodes[node.id])
            if not node.plumbing or result.parameters != 0 or len(seen) > 200 or encodes_positions(node):
                return False
            pending += (fresh := {edge.source for edge in edges} - seen)
            seen |= fresh
        return True

    def is_data(self, edge: Edge) -> bool:
        return self.nodes[edge.source].node.op.kind != "parameter" and not self.is_constant(edge.source)

    def is_of(self, entry: NodeReport, kinds: Container[str], value: Edge) -> bool:
        """Whether it is one of these functions of `value`."""
        return entry.node.op.kind in kinds and [self.origin(edge)[:2] for edge in entry.edges] == [value[:2]]

    @cached_property
    def after_weights(self) -> Container[str]:
        """The nodes that have weights, and all that they feed."""
        found: MutableSet[str] = set()
        for id, (_, edges, result) in self.nodes.items():
            if result.params or any(edge.source in found for edge in edges):
                found.add(id)
        return found

    def origin(self, edge: Edge) -> Edge:
        """The value as it was before any hidden steps that take only it."""
        return self.way_back(edge)[-1]

    def way_back(self, edge: Edge) -> list[Edge]:
        way = [edge]
        while (entry := self.nodes[way[-1].source]).node.plumbing and len(data := self.data_into(entry)) == 1:
            way += data
        return way

    def data_into(self, entry: NodeReport) -> list[Edge]:
        """Less the sizes and the constants that it takes."""
        edges = (edge for edge in flowing_into(entry) if self.report.carried(edge).value is None)
        return [edge for edge in edges if not self.is_constant(edge.source)]

    def behind(self, ids: Iterable[str]) -> Set[str]:
        """These nodes, and all that they are computed from."""
        seen = {*(pending := list(ids))}
        for id in pending:
            pending += (fresh := {edge.source for edge in self.nodes[id].edges} - seen)
            seen |= fresh
        return seen

    def shown_users(self, id: str) -> list[Node]:
        """The nodes that it feeds, directly or through plumbing."""
        pending, seen, shown = [id], {id}, []
        while pending:
            for user in self.users.get(pending.pop(), ()):
                if user not in seen:
                    seen.add(user)
                    if self.nodes[user].node.plumbing:
                        pending.append(user)
                    else:
                        shown.append(self.nodes[user].node)
        return shown


def encodes_positions(node: Node) -> bool:
    return node.op.kind[:1].isupper() and bool(POSITIONS.search(node.op.kind))


def line_of(node: Node) -> Hashable:
    """The same for the calls that one expression makes, in the copies of a block and the turns of a loop."""
    if not (node.location and node.location.line):
        return node.id
    return node.location, node.op.kind, re.sub(r"\d+", "", uncalled(node.group or ""))
