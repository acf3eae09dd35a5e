"""What a layer does with the positions of a sequence: whether it hides the later ones, or which one it picks."""

from __future__ import annotations

import re

from modelviz.graphlib.ir.report import NodeReport, Report
from modelviz.render.picture.fold.source_names import SourceNames

_KEEPS_THE_MATRIX = ("view", "reshape", "contiguous", "unsqueeze", "expand", "to", "float")
_LOWEST = re.compile(r"-(\w+\.)?inf|-float\('inf'\)|float\('-inf'\)|.*finfo\(.*\)\.min|min_dtype|-\d{5,}\.0")
_SHOWS_THE_PAST = {("ge", -2, -1): True, ("le", -1, -2): True, ("lt", -2, -1): False, ("gt", -1, -2): False}
"""By a comparison and the axes along which its operands count. False is the opposite: true just for the future."""


def has_a_causal_mask(core: NodeReport, report: Report, source: SourceNames) -> bool:
    """Whether a softmax or an attention op takes scores whose future a comparison of positions has hidden."""
    kind = core.node.op.kind
    slot = {"softmax": 0, "scaled_dot_product_attention": 3}.get(kind)
    if slot is None or len(core.edges) <= slot or (slot == 0 and core.node.op.describe() != "dim=-1"):
        return False
    masked = _before_views(report.nodes[core.edges[slot].source], report)
    fill = masked.node.op.kind
    if fill not in ("where", "masked_fill") or len(masked.edges) < 2:
        return False
    calls = source.arguments(masked.node.location, fill)
    if (
        len(calls) != 1
        or len(calls[0]) != (3 if fill == "where" else 2)
        or not _LOWEST.fullmatch(calls[0][-1])
    ):
        return False
    mask = _before_views(report.nodes[masked.edges[fill != "where"].source], report)
    axes = (_counts_along(report.nodes[edge.source], report, source) for edge in mask.edges)
    key: tuple[object, ...] = (mask.node.op.kind, *axes)
    return (key, fill == "where") in _SHOWS_THE_PAST.items()


def _before_views(entry: NodeReport, report: Report) -> NodeReport:
    while entry.node.op.kind in _KEEPS_THE_MATRIX and entry.edges:
        before, after = report.carried(entry.edges[0]).shape, entry.result.outputs[0].shape
        if not (before and after and before[-2:] == after[-2:]):
            break
        entry = report.nodes[entry.edges[0].source]
    return entry


def _counts_along(entry: NodeReport, report: Report, source: SourceNames) -> int | None:
    """The axis, from the end, if it is an `arange(n)` with axes of size 1 around it."""
    shape = entry.result.outputs[0].shape or ()
    while entry.node.op.kind in ("getitem", "unsqueeze", "view") and len(entry.edges) == 1:
        entry = report.nodes[entry.edges[0].source]
    calls = source.arguments(entry.node.location, "arange")
    if entry.node.op.kind != "arange" or {len(call) for call in calls} != {1}:
        return None
    axes = [at - len(shape) for at, size in enumerate(shape) if size != 1]
    return axes[0] if len(axes) == 1 and (shape[axes[0]],) == entry.result.outputs[0].shape else None


def selected_token(entry: NodeReport, source: SourceNames) -> str:
    """Which one `x[:, n]` picks."""
    position = source.position(entry.node.location)
    if position is None:
        return "token"
    return {0: "first token", 1: "second token", -1: "last token"}.get(position, f"token {position}")
