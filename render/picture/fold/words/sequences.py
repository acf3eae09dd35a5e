"""What a layer does with the positions of a sequence."""

from __future__ import annotations

import re

from modelviz.graphlib.ir.report import NodeReport
from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.source_names import SourceNames
from modelviz.render.picture.fold.words.names import beyond


def selected_token(entry: NodeReport, source: SourceNames) -> str:
    """Which one `x[:, n]` picks."""
    position = source.position(entry.node.location)
    if position is None:
        place = entry.node.location
        if any(re.search("eos|eot", name) for name in source.mentioned(place)):
            return "end-of-text token"
        index = re.fullmatch(r"\(:, ([a-z]{1,4})(, :)?\)", source.subscript(place))
        return beyond(source.variable_for(place), "pooled") or (f"position {index[1]}" if index else "token")
    return {0: "first token", 1: "second token", -1: "last token"}.get(position, f"token {position}")


def mixes_tokens(number: int, layers: Layers) -> bool:
    """Whether it is a linear layer that takes a sequence with its tokens on the last axis.

    A second turn of the axes, straight after such a layer, only turns them back.
    """
    turns, earlier = 0, _turned_after(number, layers)
    while earlier is not None:
        turns += 1
        earlier = _turned_after(layers.numbers[earlier], layers) if earlier in layers.numbers else None
    return turns % 2 == 1


def _turned_after(number: int, layers: Layers) -> str | None:
    """The node whose features a linear layer takes transposed."""
    nodes, (node, edges, _) = layers.report.nodes, layers.entries[number]
    if node.op.kind != "Linear" or not edges:
        return None
    turn = nodes[edges[0].source]
    while turn.node.plumbing and turn.edges and turn.node.op.kind in ("contiguous", "Dropout"):
        turn = nodes[turn.edges[0].source]
    if not (turn.node.plumbing and turn.edges):
        return None
    before, after = layers.report.carried(turn.edges[0]).shape or (), turn.result.outputs[0].shape or ()
    is_turned = len(before) == 3 and before != after == (before[0], before[2], before[1])
    return turn.edges[0].source if is_turned and before in layers.with_features_last else None
