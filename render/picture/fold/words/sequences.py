"""What a layer does with the positions of a sequence."""

from __future__ import annotations

from modelviz.graphlib.ir.report import NodeReport
from modelviz.render.picture.fold.source_names import SourceNames


def selected_token(entry: NodeReport, source: SourceNames) -> str:
    """Which one `x[:, n]` picks."""
    position = source.position(entry.node.location)
    if position is None:
        return "token"
    return {0: "first token", 1: "second token", -1: "last token"}.get(position, f"token {position}")
