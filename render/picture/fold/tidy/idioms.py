"""Gives a few operations the one name by which a reader knows them."""

from __future__ import annotations

import ast
import re
from collections.abc import Container
from itertools import permutations
from typing import TypeAlias

from modelviz.graphlib.ir.model import Node
from modelviz.graphlib.ir.report import Edge, NodeReport
from modelviz.render.picture.fold.layers import SCALES, SPLITS, flowing_into
from modelviz.render.picture.fold.tidy.draft import Draft
from modelviz.render.picture.fold.words.names import POSITIONS

_Step: TypeAlias = tuple[str, list[str]]
"""A label, and the other nodes that it stands for."""

_LENGTHS = ("norm", "vector_norm", "linalg_norm", "linalg_vector_norm", "sum")
_DEVIATION = "Standard deviation"
_POWERS = ("pow", "square", "sqrt")


def name_sums_with_constants(draft: Draft) -> None:
    """A table of positions is often a buffer, which is no node. Only the source tells what is added."""
    for id, (node, edges, _) in draft.nodes.items():
        is_a_sum = node.op.kind == "add" and not (node.plumbing or node.label)
        adds_a_constant = is_a_sum and sum(not draft.is_constant(edge.source) for edge in edges) == 1
        if adds_a_constant and any(_is_a_sum_there(draft.nodes[edge.source].node, node) for edge in edges):
            continue  # the positions are a term of that one
        if adds_a_constant and any(map(POSITIONS.search, draft.source.mentioned(node.location))):
            draft.set(id, plumbing=False, label="Add positional encoding")
        elif adds_a_constant and any(draft.nodes[edge.source].node.op.kind == "eye" for edge in edges):
            draft.set(id, plumbing=False, label="Add identity")


def _is_a_sum_there(one: Node, other: Node) -> bool:
    return one.op.kind == "add" and bool(
        one.location and other.location and one.location[:2] == other.location[:2]
    )


def name_masks(draft: Draft) -> None:
    """A module's own constant mask, as a coupling layer has, decides which features go on."""
    for id, entry in draft.nodes.items():
        node = entry.node
        if node.op.kind != "mul" or node.plumbing or node.label or len(data := draft.data_into(entry)) != 1:
            continue
        if draft.nodes[data[0].source].node.op.kind != "parameter" and draft.source.has_own(
            node.location, "mask"
        ):
            others = [draft.nodes[edge.source].node.op.kind for edge in entry.edges if edge not in data]
            draft.set(id, plumbing=False, label="× (1 − mask)" if others in (["sub"], ["rsub"]) else "× mask")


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
            draft.present(total.node.id, "average", "arithmetic")
            draft.set(id, plumbing=True)


def _halves_a_sum(function: ast.FunctionDef | None, line: int | None) -> bool:
    """Whether the one division on this line is `(a + b) / 2`."""
    steps = (each for each in (ast.walk(function) if function else ()) if isinstance(each, ast.BinOp))
    match [each for each in steps if isinstance(each.op, ast.Div) and each.lineno == line]:
        case [ast.BinOp(left=ast.BinOp(left=first, op=ast.Add()), right=ast.Constant(value=2))]:
            return not isinstance(first, ast.BinOp)
    return False


def name_steps(draft: Draft) -> None:
    """A learned factor, a division by the length, a dot product and the like are one box each."""
    rules = {
        "mul": (_as_a_scale, _as_an_unusual_product),
        "div": (_as_a_unit_vector,),
        "tanh": (_as_a_scaled_tanh,),
        "sum": (_as_a_dot_product,),
        "sqrt": (_as_a_deviation,),
        "add": (_as_straight_through,),
        **dict.fromkeys(("index_add", "scatter_add"), (_as_a_sum_over_neighbours,)),
        **dict.fromkeys(("sub", "rsub"), (_as_a_complement,)),
    }
    for id, entry in list(draft.nodes.items()):
        tried = () if entry.node.plumbing or entry.node.label else rules.get(entry.node.op.kind, ())
        if found := next(filter(None, (rule(draft, entry) for rule in tried)), None):
            label, inside = found
            draft.set(id, plumbing=False, label=label)
            for each in inside:
                draft.set(each, plumbing=True)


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
            is_linear = (
                kind in ("matmul", "mm", "einsum") and _is_a_matrix(operand) and _is_data(draft, value)
            )
            is_silu = kind == "mul" and _is_of(draft, operand, ("sigmoid", "Sigmoid"), value)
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


def name_standardizing(draft: Draft) -> None:
    """`(x - mean) / std` of an input is one box, and so is the `y * std + mean` that undoes it."""
    for id, entry in list(draft.nodes.items()):
        if entry.node.op.kind != "div" or len(entry.edges) != 2 or entry.node.plumbing:
            continue
        centred, spread = (draft.nodes[draft.origin(edge).source] for edge in entry.edges)
        if centred.node.op.kind != "sub" or len(centred.edges) != 2:
            continue
        value, mean = map(draft.origin, centred.edges)
        is_a_spread = spread.node.op.kind == "std" or spread.node.label == _DEVIATION
        is_of_an_input = draft.nodes[value.source].node.op.kind == "input"
        if not (is_of_an_input and is_a_spread and _is_of(draft, draft.nodes[mean.source], ("mean",), value)):
            continue
        for total in draft.shown_users(mean.source):
            _undo(draft, draft.nodes[total.id], id, mean.source, spread.node.id)
        draft.set(id, plumbing=False, label="Standardize")
        for each in centred.node.id, spread.node.id, mean.source:
            draft.set(each, plumbing=True)


def _undo(draft: Draft, total: NodeReport, standardized: str, mean: str, spread: str) -> None:
    terms = {draft.origin(edge).source for edge in total.edges} - {mean}
    if total.node.op.kind == "add" and len(terms) == 1:
        product = draft.nodes[terms.pop()]
        others = [edge for edge in product.edges if draft.origin(edge).source != spread]
        if product.node.op.kind == "mul" and len(others) == 1 < len(product.edges):
            draft.nodes[total.node.id] = total._replace(edges=(others[0], Edge(standardized, 0, 1)))
            draft.present(total.node.id, "unstandardize", "arithmetic")
            draft.set(total.node.id, plumbing=False, label="Restore mean and scale")
            draft.set(product.node.id, plumbing=True)


def _is_a_matrix(entry: NodeReport) -> bool:
    """Whether it is a weight that maps values. Learned tokens and positions are values themselves."""
    node, _, result = entry
    is_a_value = re.search("emb|pos|token|quer|latent", node.id.rpartition(".")[2])
    return node.op.kind == "parameter" and (result.outputs[0].rank or 0) > 1 and not is_a_value


def _is_data(draft: Draft, edge: Edge) -> bool:
    return draft.nodes[edge.source].node.op.kind != "parameter" and not draft.is_constant(edge.source)


def _is_of(draft: Draft, entry: NodeReport, kinds: Container[str], value: Edge) -> bool:
    """Whether it is one of these functions of `value`."""
    return entry.node.op.kind in kinds and [draft.origin(edge)[:2] for edge in entry.edges] == [value[:2]]


def _only_step_before(draft: Draft, entry: NodeReport, kind: str) -> NodeReport | None:
    """The one node that feeds it, if that is of this kind, has no label and feeds nothing else."""
    before = draft.nodes[draft.origin(entry.edges[0]).source] if len(entry.edges) == 1 else entry
    is_own = before is not entry and len(draft.shown_users(before.node.id)) == 1
    return before if is_own and before.node.op.kind == kind and not before.node.label else None


def _as_a_deviation(draft: Draft, root: NodeReport) -> _Step | None:
    variance = _only_step_before(draft, root, "var")
    return (_DEVIATION, [variance.node.id]) if variance else None


def _as_a_dot_product(draft: Draft, total: NodeReport) -> _Step | None:
    """`(a * b).sum(-1)`. It is a weighted sum if one factor is a softmax, along whichever axis."""
    product = _only_step_before(draft, total, "mul")
    if not product or len({draft.origin(edge).source for edge in draft.data_into(product)}) != 2:
        return None
    kinds = [draft.nodes[draft.origin(edge).source].node.op.kind.lower() for edge in product.edges]
    if "softmax" in kinds:
        return "Weighted sum", [product.node.id]
    last = (product.result.outputs[0].rank or 0) - 1
    is_along_features = total.node.op.describe() in ("dim=-1", f"dim={last}")
    return ("Dot product", [product.node.id]) if is_along_features else None


def _as_an_unusual_product(draft: Draft, product: NodeReport) -> _Step | None:
    """Of a value with itself, of some of its rows with others, or of two values that both broadcast."""
    if len(draft.data_into(product)) != 2:
        return None
    first, second = draft.data_into(product)
    if not (_is_data(draft, draft.origin(first)) and _is_data(draft, draft.origin(second))):
        return None
    if product.result.outputs[0].shape not in (
        draft.report.carried(first).shape,
        draft.report.carried(second).shape,
    ):
        return "Pairwise products", []
    if draft.origin(first)[:2] != draft.origin(second)[:2]:
        return None
    return "Square" if first[:2] == second[:2] else "Elementwise product", []


def _as_straight_through(draft: Draft, total: NodeReport) -> _Step | None:
    """`x + (y - x).detach()`"""
    for value, stopped in permutations(map(draft.origin, total.edges)) if len(total.edges) == 2 else ():
        stop = draft.nodes[stopped.source]
        difference = _only_step_before(draft, stop, "sub") if stop.node.op.kind == "detach" else None
        if difference and [draft.origin(edge)[:2] for edge in difference.edges[1:]] == [value[:2]]:
            return "Straight-through", [stop.node.id, difference.node.id]
    return None


def _as_a_sum_over_neighbours(draft: Draft, total: NodeReport) -> _Step | None:
    """`out.index_add(0, targets, x[sources])`, where one list of edges has both."""
    if len(total.edges) < 2:
        return None
    targets, messages = (draft.nodes[draft.origin(edge).source] for edge in total.edges[-2:])
    if messages.node.op.kind != "getitem" or len(messages.edges) != 2:
        return None
    if (
        draft.origin(messages.edges[1]).source != targets.node.id
        or len(draft.shown_users(messages.node.id)) != 1
    ):
        return None
    return "Sum over neighbours", [messages.node.id, *[targets.node.id] * (targets.node.op.kind in SPLITS)]


def _as_a_complement(draft: Draft, difference: NodeReport) -> _Step | None:
    is_from_one = len(difference.edges) == 1 and draft.source.subtracts_from_one(difference.node.location)
    return ("1 − x", []) if is_from_one else None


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
    terms = (draft.nodes[id] for id in {draft.origin(edge).source for edge in draft.data_into(entry)})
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
