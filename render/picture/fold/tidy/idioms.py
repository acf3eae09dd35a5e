"""Gives a few operations the one name by which a reader knows them."""

from __future__ import annotations

import ast
from typing import TypeAlias

from modelviz.graphlib.ir.described import Described
from modelviz.graphlib.ir.model import Node
from modelviz.graphlib.ir.report import NodeReport
from modelviz.render.picture.fold.layers import SCALES
from modelviz.render.picture.fold.tidy.draft import Draft
from modelviz.render.picture.fold.words.names import POSITIONS

_Step: TypeAlias = tuple[str, list[str]]
"""A label, and the other nodes that it stands for."""

_LENGTHS = ("norm", "vector_norm", "linalg_norm", "linalg_vector_norm", "sum")
_POWERS = ("pow", "square", "sqrt")


def name_sums_with_constants(draft: Draft) -> None:
    """A table of positions is often a buffer, which is no node. Only the source tells what is added."""
    for id, (node, edges, _) in draft.nodes.items():
        is_a_sum = node.op.kind == "add" and not (node.plumbing or node.label)
        adds_a_constant = is_a_sum and sum(not draft.is_constant(edge.source) for edge in edges) == 1
        if adds_a_constant and any(map(POSITIONS.search, draft.source.mentioned(node.location))):
            draft.set(id, plumbing=False, label="Add positional encoding")
        elif adds_a_constant and any(draft.nodes[edge.source].node.op.kind == "eye" for edge in edges):
            draft.set(id, plumbing=False, label="Add identity")


def name_means(draft: Draft) -> None:
    """`(a + b) / 2` would pass for a sum once its constant is hidden. Only the source has that constant."""
    for id, (node, edges, _) in list(draft.nodes.items()):
        if node.op.kind != "div" or len(edges) != 1 or node.label or not node.location:
            continue
        total = draft.nodes[edges[0].source]
        is_a_sum = total.node.op.kind == "add" and len(total.edges) == 2 and not total.node.plumbing
        if not is_a_sum or draft.users[total.node.id] != [id]:
            continue
        if _halves_a_sum(draft.source.function(node.location), node.location.line):
            op = Described("", {}, {}).presented_as("average", family="arithmetic")
            draft.nodes[total.node.id] = total._replace(node=total.node._replace(op=op))
            draft.set(id, plumbing=True)


def _halves_a_sum(function: ast.FunctionDef | None, line: int | None) -> bool:
    """Whether the one division on this line is `(a + b) / 2`."""
    steps = (each for each in (ast.walk(function) if function else ()) if isinstance(each, ast.BinOp))
    match [each for each in steps if isinstance(each.op, ast.Div) and each.lineno == line]:
        case [ast.BinOp(left=ast.BinOp(left=first, op=ast.Add()), right=ast.Constant(value=2))]:
            return not isinstance(first, ast.BinOp)
    return False


def name_steps(draft: Draft) -> None:
    """A learned factor, a division by the length and a scaled tanh are one box each."""
    rules = {"mul": _as_a_scale, "div": _as_a_unit_vector, "tanh": _as_a_scaled_tanh}
    for id, entry in list(draft.nodes.items()):
        rule = None if entry.node.plumbing or entry.node.label else rules.get(entry.node.op.kind)
        if rule and (found := rule(draft, entry)):
            label, inside = found
            draft.set(id, plumbing=False, label=label)
            for each in inside:
                draft.set(each, plumbing=True)


def _as_a_scale(draft: Draft, product: NodeReport) -> _Step | None:
    """One factor is a weight, or its `exp`, with one number for all or for each channel."""
    for edge in product.edges if len(product.edges) == 2 else ():
        inside = [draft.nodes[draft.origin(edge).source]]
        if inside[0].node.op.kind == "exp" and inside[0].edges:
            inside.append(draft.nodes[draft.origin(inside[0].edges[0]).source])
        weight = inside[-1]
        is_a_weight = weight.node.op.kind == "parameter" and weight.result.parameters != 0
        if not is_a_weight or any(len(draft.shown_users(each.node.id)) != 1 for each in inside):
            continue
        if (axes := sum(size != 1 for size in weight.result.outputs[0].shape or ())) <= 1:
            takers = (draft.nodes[user.id] for user in draft.shown_users(product.node.id))
            ends_a_branch = axes and any(_is_a_sum_of_paths(draft, each) for each in takers)
            return SCALES[bool(ends_a_branch)], [each.node.id for each in inside]
    return None


def _is_a_sum_of_paths(draft: Draft, entry: NodeReport) -> bool:
    terms = (draft.nodes[draft.origin(edge).source] for edge in draft.data_into(entry))
    return entry.node.op.kind == "add" and sum(term.node.op.kind != "parameter" for term in terms) == 2


def _as_a_unit_vector(draft: Draft, quotient: NodeReport) -> _Step | None:
    """`x / x.norm(dim=-1, keepdim=True)`, or with that norm written out."""
    if len(quotient.edges) != 2:
        return None
    value, edge = map(draft.origin, quotient.edges)
    inside: list[Node] = []
    while edge[:2] != value[:2]:
        node, edges, _ = draft.nodes[edge.source]
        if (
            node.op.kind not in (*_LENGTHS, *_POWERS)
            or len(edges) != 1
            or len(draft.shown_users(node.id)) != 1
        ):
            return None
        inside.append(node)
        edge = draft.origin(edges[0])
    return ("Normalize", [node.id for node in inside]) if any(n.op.kind in _LENGTHS for n in inside) else None


def _as_a_scaled_tanh(draft: Draft, tanh: NodeReport) -> _Step | None:
    """With its hidden factor left unsaid, it would seem to give values within ±1."""
    users = [draft.nodes[user].node for user in draft.users.get(tanh.node.id, ())]
    if len(users) != 1 or users[0].op.kind != "mul" or not users[0].plumbing or not tanh.edges:
        return None
    before = draft.nodes[tanh.edges[0].source].node
    is_undone = before.op.kind == "div" and before.op.describe() == users[0].op.describe() != ""
    return "Soft cap (tanh)" if is_undone else "Scaled tanh", []
