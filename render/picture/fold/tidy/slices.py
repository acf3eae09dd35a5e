"""Finds the slices that together split a value, so that they are drawn as `split` is."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from modelviz.graphlib.ir.described import Described
from modelviz.graphlib.ir.report import Edge, NodeReport, Report, Result
from modelviz.graphlib.shapes import sizes
from modelviz.render.picture.fold.source_names import SourceNames
from modelviz.render.picture.fold.words.names import are_telling


def with_slices_as_splits(report: Report, source: SourceNames, has_output_boxes: bool) -> Report:
    """Of `x[:, :n]` and `x[:, n:]`, the first becomes a split and the second only passes on its part."""
    faults = (each for each in report.diagnostics if each.severity != "note")
    kept = {id for each in faults for id in (each.node, each.origin)}
    kept.update(() if has_output_boxes else (output.node for output in report.outputs))
    alike: dict[Hashable, list[NodeReport]] = {}
    for entry in report.nodes.values():
        node, edges, _ = entry
        is_a_slice = node.op.kind == "getitem" and len(edges) == 1
        if is_a_slice and report.nodes[edges[0].source].node.op.kind != "parameter":
            alike.setdefault((edges[0], node.group), []).append(entry)
    nodes = dict(report.nodes)
    for slices in alike.values():
        if len(slices) < 2 or any(each.node.label or each.node.id in kept for each in slices):
            continue
        places = [each.node.location for each in slices]
        first, *later = slices
        names = [source.variable_for(place) for place in places]
        ports = tuple(names) if all(names) and len(set(names)) == len(names) else ()
        if all(each.node.plumbing for each in slices):
            is_a_split = _cover(slices, report) and _meet([source.bounds(place) for place in places])
        else:
            is_a_split = are_telling(ports) and _unbind(
                slices, [source.position(each) for each in places], report
            )
        if not is_a_split:
            continue
        op = Described("", {}, {}).presented_as("split", family="shape")
        parts = Result(tuple(each.result.outputs[0] for each in slices), ports)
        nodes[first.node.id] = NodeReport(first.node._replace(op=op), first.edges, parts)
        op = Described("", {}, {}).presented_as("view", family="shape")
        for at, (node, _, result) in enumerate(later, 1):
            nodes[node.id] = NodeReport(
                node._replace(op=op, plumbing=True), (Edge(first.node.id, at, 0),), result
            )
    return report._replace(nodes=nodes)


def _cover(slices: Sequence[NodeReport], report: Report) -> bool:
    """Whether they cut one axis, and their lengths there add up to the whole."""
    whole = report.carried(slices[0].edges[0]).shape or ()
    shapes = [value.shape or () for each in slices for value in each.result.outputs]
    if len(shapes) != len(slices) or any(len(shape) != len(whole) for shape in shapes):
        return False
    cut = [(size, parts) for size, *parts in zip(whole, *shapes) if set(parts) != {size}]
    return len(cut) == 1 and not sizes.is_unknown(cut[0][0]) and sizes.total(cut[0][1]) == cut[0][0]


def _unbind(picks: Sequence[NodeReport], positions: Sequence[int | None], report: Report) -> bool:
    """Whether they take each place along one axis, as `x[:, 0]` and `x[:, 1]` do if it has two."""
    whole = report.carried(picks[0].edges[0]).shape or ()
    rest = {whole[:axis] + whole[axis + 1 :] for axis, size in enumerate(whole) if size == len(picks)}
    shapes = {each.result.outputs[0].shape for each in picks}
    return len(shapes) == 1 and shapes <= rest and set(positions) == set(range(len(picks)))


def _meet(bounds: Sequence[Sequence[tuple[str, ...]]]) -> bool:
    """Whether each slice begins where another ends, or they take turns with one step.

    >>> _meet([[("", "n", "")], [("n", "", "")]]), _meet([[("", "4", "")], [("2", "6", "")]])
    (True, False)
    """
    if any(len(each) != 1 for each in bounds):
        return False
    starts, stops, steps = ({each[0][at] for each in bounds} for at in range(3))
    starts = {start or "0" for start in starts}
    if steps != {""}:
        return steps == {str(len(bounds))} and len(starts) == len(bounds)
    return len(starts) == len(bounds) and starts - stops == {"0"}
