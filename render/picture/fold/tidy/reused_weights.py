"""A trace has a parameter once, in the first call that uses it, which would seem to feed the later ones."""

from __future__ import annotations

from collections import Counter

from modelviz.graphlib.ir.report import Edge, NodeReport, Report
from modelviz.render.picture.fold.words.names import uncalled


def with_weights_where_they_belong(report: Report) -> Report:
    """Each call of a module has that module's parameters. One that is handed in stands outside all its users."""
    nodes: dict[str, NodeReport] = {}

    def own(edge: Edge, group: str | None) -> Edge:
        node, _, result = entry = nodes.get(edge.source) or report.nodes[edge.source]
        if node.op.kind != "parameter" or not (group and node.group) or group == node.group:
            return edge
        if not node.id.startswith(f"{node.group}."):
            nodes[node.id] = entry._replace(node=node._replace(group=_around_both(node.group, group, report)))
            return edge
        id = group + node.id.removeprefix(node.group)
        if uncalled(group) != node.group or id in report.nodes:
            return edge
        shared = tuple(param._replace(owner=param.owner or node.id) for param in result.params)
        copy = NodeReport(node._replace(id=id, group=group), (), result._replace(params=shared, parameters=0))
        nodes.setdefault(id, copy)
        return edge._replace(source=id)

    for id, entry in report.nodes.items():
        edges = tuple(own(edge, entry.node.group) for edge in entry.edges)
        nodes[id] = entry if edges == entry.edges else entry._replace(edges=edges)
    uses = Counter(edge.source for entry in nodes.values() for edge in entry.edges)
    common = {  # in the middle of a loop's first turn, it would make that unlike the others
        id: entry
        for id, entry in nodes.items()
        if entry.node.op.kind == "parameter" and not entry.node.group and uses[id] > 2
    }
    return report._replace(nodes=common | nodes)


def _around_both(one: str | None, other: str | None, report: Report) -> str | None:
    """The innermost group that holds these two."""
    around = set()
    while one:
        around.add(one)
        one = report.model.groups[one].parent
    while other and other not in around:
        other = report.model.groups[other].parent
    return other
