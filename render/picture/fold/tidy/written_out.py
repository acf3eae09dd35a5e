"""Finds the layers that a model computes by hand, from its weights and functions."""

from __future__ import annotations

import re
from itertools import permutations

from modelviz.graphlib.ir.report import NodeReport
from modelviz.render.picture.fold.layers import flowing_into
from modelviz.render.picture.fold.tidy.draft import Draft


def name_layers(draft: Draft) -> None:
    """`x @ weight` is a linear layer, and `x * sigmoid(x)` an activation."""
    for id, entry in list(draft.nodes.items()):
        kind = entry.node.op.kind
        if entry.node.plumbing or entry.node.label or len(entry.edges) < 2:
            continue
        if re.fullmatch(r"linear|conv(_transpose)?\dd", kind):
            _take_in_its_weights(draft, entry)
        for value, other in permutations(map(draft.origin, entry.edges)) if len(entry.edges) == 2 else ():
            operand = draft.nodes[other.source]
            is_linear = kind in ("matmul", "mm", "einsum") and _is_a_matrix(operand) and draft.is_data(value)
            is_silu = kind == "mul" and draft.is_of(operand, ("sigmoid", "Sigmoid"), value)
            if (is_linear or is_silu) and len(draft.shown_users(other.source)) == 1:
                draft.present(id, *(("Linear", "weights") if is_linear else ("SiLU", "activation")))
                draft.set(other.source, plumbing=True)
                break


def _take_in_its_weights(draft: Draft, layer: NodeReport) -> None:
    """A function's weights, and all that works them out from parameters in its module, are part of its box."""
    seen = set(pending := [edge.source for edge in layer.edges[1:]])
    for id in pending:
        node = draft.nodes[id].node
        if (
            not f"{node.group}.".startswith(f"{layer.node.group}.")
            or node.op.kind == "input"
            or id in draft.returned
        ):
            return
        pending += (fresh := {edge.source for edge in flowing_into(draft.nodes[id])} - seen)
        seen |= fresh
    if draft.origin(layer.edges[0]).source in seen:
        return
    for id in seen:
        if all(user in seen or user == layer.node.id for user in draft.users[id]):
            draft.set(id, plumbing=True)
    op, kernel = layer.node.op, (draft.report.carried(layer.edges[1]).shape or ())[2:]
    if kernel:
        options = filter(None, [f"kernel {'×'.join(map(str, kernel))}", op.describe()])
        draft.present(layer.node.id, op.kind, "weights", ", ".join(options))


def _is_a_matrix(entry: NodeReport) -> bool:
    """Whether it is a weight that maps values. Learned tokens and positions are values themselves."""
    node, _, result = entry
    is_a_value = re.search("emb|pos|token|quer|latent", node.id.rpartition(".")[2])
    return node.op.kind == "parameter" and (result.outputs[0].rank or 0) > 1 and not is_a_value
