"""Leaves out of a figure what only tells the padding of a batch from its data."""

from __future__ import annotations

from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.ir.report import NodeReport, Report
from modelviz.render.picture.fold.layers import flowing_into

_MARKS_PADDING = lazy_pattern(r"(att(n|ention)|pad(ding)?|src|tgt)_masks?(_\w+)?$|(^|_)(lens|lengths)$")
_PACKING = ("pack_padded_sequence", "pad_packed_sequence")


def without_padding(report: Report) -> Report:
    """Such an input becomes a constant, as does all that is worked out from it and constants alone.

    It stays if a layer with weights reads it, if it is joined to data, or if it counts the terms of a mean.
    """
    nodes = dict(report.nodes)
    for id, entry in report.nodes.items():
        if entry.node.op.kind == "input" and _MARKS_PADDING.search(id) and not entry.node.label:
            masks = _made_from(id, report)
            others = (each for each in nodes.values() if each.node.id not in masks)
            if not any(_needs_its_input(each) and _sources(each, report) & masks for each in others):
                nodes.update((mask, _hidden(nodes[mask])) for mask in masks)
        elif entry.node.op.kind in _PACKING:
            nodes[id] = _hidden(entry)._replace(edges=entry.edges[:1])
    return report._replace(nodes=nodes)


def _made_from(id: str, report: Report) -> set[str]:
    masks, data = {id}, set[str]()
    for other, entry in report.nodes.items():
        sources = _sources(entry, report)
        if other != id and (
            entry.result.params or sources & data or not (entry.node.plumbing or sources & masks)
        ):
            data.add(other)
        elif sources & masks:
            masks.add(other)
    return masks


def _sources(entry: NodeReport, report: Report) -> set[str]:
    """Those whose elements it takes, and not only their sizes."""
    return {edge.source for edge in flowing_into(entry) if report.carried(edge).value is None}


def _needs_its_input(entry: NodeReport) -> bool:
    op = entry.node.op
    return op.kind in ("div", "cat", "stack") or op.family == "weights"


def _hidden(entry: NodeReport) -> NodeReport:
    return entry._replace(node=entry.node._replace(plumbing=True))
