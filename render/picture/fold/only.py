"""Cuts one block out of a report, for `--only`."""

from __future__ import annotations

from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.ir.model import Group, Node
from modelviz.graphlib.ir.report import Edge, ModelOutput, NodeReport, Report, Result
from modelviz.render.picture.fold.outline import Outline
from modelviz.render.picture.view import Options


def cut_out(report: Report, options: Options) -> tuple[Report, Options]:
    """The block as a model of its own. What feeds it becomes inputs, and what leaves it outputs."""
    if options.only is None:
        return report, options
    outline = Outline(report, Options(focus=(options.only,), plumbing=True))
    group, layers = outline.group_named(options.only), outline.layers
    if group:
        inside = {id for id, entry in report.nodes.items() if group.id in layers.path(entry.node.group)}
    else:
        inside = {entry.node.id for entry in layers.entries[outline.focus[0].start : outline.focus[0].stop]}
    groups = _groups_within(report, group)
    inputs: dict[str, NodeReport] = {}
    nodes: dict[str, NodeReport] = {}
    leaving = {(output.node, output.output): None for output in report.outputs if output.node in inside}
    for id, entry in report.nodes.items():
        if id in inside:
            edges = [e if e.source in inside else _from_an_input(report, e, inputs) for e in entry.edges]
            node = entry.node._replace(group=entry.node.group if entry.node.group in groups else None)
            nodes[id] = NodeReport(node, tuple(edges), entry.result)
        else:
            leaving.update(dict.fromkeys((e.source, e.output) for e in entry.edges if e.source in inside))
    outputs = [
        ModelOutput(nodes[id].output_name(index), id, index, nodes[id].result.outputs[index])
        for id, index in leaving
    ]
    nodes = inputs | nodes
    model = report.model._replace(nodes=[entry.node for entry in nodes.values()], groups=groups)
    found = [diagnostic for diagnostic in report.diagnostics if diagnostic.node in inside]
    focus = options.focus or ((group.id,) if group else ())
    block = report._replace(model=model, nodes=nodes, outputs=outputs, diagnostics=found)
    return block, options._replace(only=None, focus=focus)


def _groups_within(report: Report, group: Group | None) -> dict[str, Group]:
    if group is None:
        return dict(report.model.groups)
    groups = {group.id: group._replace(parent=None, opaque=False)}
    for each in report.model.groups.values():
        if each.parent in groups:
            groups[each.id] = each
    return groups


def _from_an_input(report: Report, edge: Edge, inputs: dict[str, NodeReport]) -> Edge:
    source, value = report.nodes[edge.source], report.carried(edge)
    id = edge.source if len(source.result.outputs) == 1 else f"{edge.source}.{edge.output}"
    if id not in inputs:
        label = source.node.label or (None if source.node.op.kind == "input" else "input")
        is_hidden = source.node.plumbing and (value.value is not None or not source.edges)
        node = Node(id, Source(value), location=source.node.location, plumbing=is_hidden, label=label)
        inputs[id] = NodeReport(node, (), Result((value,)))
    return Edge(id, 0, edge.slot)
