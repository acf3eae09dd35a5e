"""Finds the layers that a model computes by hand, from its weights and functions."""

from __future__ import annotations

import re
from itertools import permutations

from modelviz.graphlib.ir.report import Edge, NodeReport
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
        for value, other in permutations(entry.edges) if len(entry.edges) == 2 else ():
            operand = draft.nodes[draft.origin(other).source]
            if kind == "mul":
                taken = [edge[:2] for edge in draft.nodes[other.source].edges]
                is_one = operand.node.op.kind.lower() == "sigmoid" and taken == [value[:2]]
            else:
                is_one = kind in ("matmul", "mm", "einsum") and _maps(draft, entry, value, operand)
            if is_one and len(draft.shown_users(operand.node.id)) == 1:
                draft.present(id, *(("SiLU", "activation") if kind == "mul" else ("Linear", "weights")))
                draft.set(operand.node.id, plumbing=True)
                draft.hand_over_weights(operand.node.id, id)
                break


def _maps(draft: Draft, product: NodeReport, value: Edge, weight: NodeReport) -> bool:
    """Whether it is a linear map of `value`, which an einsum that only multiplies each element is not."""
    if not (_is_a_matrix(weight) and draft.is_data(draft.origin(value))):
        return False
    before, own = draft.report.carried(value).shape or (), weight.result.outputs[0].shape or ()
    is_elementwise = before[-len(own) :] == own and product.result.outputs[0].shape == before
    return product.node.op.kind != "einsum" or not is_elementwise


def _take_in_its_weights(draft: Draft, layer: NodeReport) -> None:
    """A function's weights, and all that works them out from parameters in its module, are part of its box."""
    seen = set(pending := [edge.source for edge in layer.edges[1:]])
    for id in pending:
        node = draft.nodes[id].node
        is_another_layer = node.op.kind != "parameter" and (
            node.op.family == "weights" or draft.nodes[id].result.params
        )
        is_outside = node.op.kind == "input" or not f"{node.group}.".startswith(f"{layer.node.group}.")
        if is_another_layer or is_outside or id in draft.returned:
            return
        pending += (fresh := {edge.source for edge in flowing_into(draft.nodes[id])} - seen)
        seen |= fresh
    if draft.origin(layer.edges[0]).source in seen:
        return
    for id in seen:
        if all(user in seen or user == layer.node.id for user in draft.users[id]):
            draft.set(id, plumbing=True)
            draft.hand_over_weights(id, layer.node.id)
    op, kernel = layer.node.op, (draft.report.carried(layer.edges[1]).shape or ())[2:]
    if kernel:
        options = filter(None, [f"kernel {'×'.join(map(str, kernel))}", op.describe()])
        draft.present(layer.node.id, op.kind, "weights", ", ".join(options))


def _is_a_matrix(entry: NodeReport) -> bool:
    """Whether it is a weight that maps values. Learned tokens and positions are values themselves."""
    node, _, result = entry
    is_a_value = re.search("emb|pos|token|quer|latent", node.id.rpartition(".")[2])
    return node.op.kind == "parameter" and (result.outputs[0].rank or 0) > 1 and not is_a_value
