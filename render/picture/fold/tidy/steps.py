"""Gives a few operations in a row the one name by which a reader knows them."""

from __future__ import annotations

from itertools import permutations
from typing import TypeAlias

from modelviz.graphlib.ir.model import Node
from modelviz.graphlib.ir.report import NodeReport
from modelviz.graphlib.shapes.sizes import is_unknown
from modelviz.render.picture.fold.layers import SCALES, SPLITS
from modelviz.render.picture.fold.tidy.draft import Draft

_Step: TypeAlias = tuple[str, list[str]]
"""A label, and the other nodes that it stands for."""

_LENGTHS = ("norm", "vector_norm", "linalg_norm", "linalg_vector_norm", "sum")
DEVIATION = "Standard deviation"
_POWERS = ("pow", "square", "sqrt")


def name_steps(draft: Draft) -> None:
    """A learned factor, a division by the length, a dot product and the like are one box each."""
    rules = {
        "mul": (_as_a_scale, _as_an_unusual_product),
        "div": (_as_a_unit_vector,),
        "tanh": (_as_a_scaled_tanh,),
        "exp": (_as_half_an_exponent,),
        "sum": (_as_a_dot_product,),
        "sqrt": (_as_a_deviation,),
        "mean": (_as_a_squared_error,),
        "add": (_as_straight_through, _as_a_sum_of_halves),
        **dict.fromkeys(("sub", "rsub"), (_as_a_complement,)),
    }
    for id, entry in list(draft.nodes.items()):
        tried = () if entry.node.plumbing or entry.node.label else rules.get(entry.node.op.kind, ())
        if found := next(filter(None, (rule(draft, entry) for rule in tried)), None):
            label, inside = found
            draft.set(id, plumbing=False, label=label)
            for each in inside:
                draft.set(each, plumbing=True)


def _only_step_before(draft: Draft, entry: NodeReport, kind: str) -> NodeReport | None:
    """The one node that feeds it, if that is of this kind, has no label and feeds nothing else."""
    before = draft.nodes[draft.origin(entry.edges[0]).source] if len(entry.edges) == 1 else entry
    is_own = before is not entry and len(draft.shown_users(before.node.id)) == 1
    return before if is_own and before.node.op.kind == kind and not before.node.label else None


def _as_a_deviation(draft: Draft, root: NodeReport) -> _Step | None:
    variance = _only_step_before(draft, root, "var")
    return (DEVIATION, [variance.node.id]) if variance else None


def _as_a_squared_error(draft: Draft, mean: NodeReport) -> _Step | None:
    """`((a - b) ** 2).mean()`"""
    square = _only_step_before(draft, mean, "square") or _only_step_before(draft, mean, "pow")
    if not square or mean.result.outputs[0].rank != 0:
        return None
    if square.node.op.kind == "pow" and square.node.op.describe() != "2":
        return None
    difference = _only_step_before(draft, square, "sub")
    is_of_two = difference and len(draft.data_into(difference)) == 2
    return ("Mean squared error", [square.node.id, difference.node.id]) if difference and is_of_two else None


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
    if len(factors := draft.data_into(product)) != 2:
        return None
    first, second = factors
    if not (draft.is_data(draft.origin(first)) and draft.is_data(draft.origin(second))):
        return None
    shape = product.result.outputs[0].shape
    if shape is None or any(map(is_unknown, shape)):
        return None
    if shape not in (draft.report.carried(first).shape, draft.report.carried(second).shape):
        ranks = (draft.report.carried(draft.origin(edge)).rank or 0 for edge in factors)
        return ("Pairwise products", []) if len(shape) > min(ranks) or len(shape) < 4 else None
    if draft.origin(first)[:2] != draft.origin(second)[:2]:
        return None
    return "Square" if first[:2] == second[:2] else "Elementwise product", []


def _as_straight_through(draft: Draft, total: NodeReport) -> _Step | None:
    """`x + (y - x).detach()`"""
    for value, stopped in permutations(map(draft.origin, total.edges)) if len(total.edges) == 2 else ():
        stop = draft.nodes[stopped.source]
        is_a_stop = stop.node.op.kind == "detach" and len(draft.shown_users(stop.node.id)) == 1
        difference = _only_step_before(draft, stop, "sub") if is_a_stop else None
        if difference and [draft.origin(edge)[:2] for edge in difference.edges[1:]] == [value[:2]]:
            return "Straight-through", [stop.node.id, difference.node.id]
    return None


def _as_a_sum_of_halves(draft: Draft, total: NodeReport) -> _Step | None:
    """Both terms come from one hidden split, so it has one arrow."""
    splits = [
        next(
            (edge[:2] for edge in draft.way_back(term) if draft.nodes[edge.source].node.op.kind in SPLITS),
            None,
        )
        for term in total.edges
    ]
    match splits:
        case [(first, 0 | 1 as one), (second, 0 | 1 as other)] if first == second and one != other:
            node, parts = draft.nodes[first].node, draft.nodes[first].result.outputs
            are_halves = len(parts) == 2 and parts[0].shape == parts[1].shape
            return ("Add the two halves", []) if node.plumbing and are_halves else None
    return None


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
        is_a_weight = weight.node.op.kind == "parameter" and any(
            each.trainable for each in weight.result.params
        )
        if not is_a_weight or any(len(draft.shown_users(each.node.id)) != 1 for each in inside):
            continue
        if (axes := sum(size != 1 for size in weight.result.outputs[0].shape or ())) <= 1:
            takers = [draft.nodes[user.id] for user in draft.shown_users(product.node.id)]
            if [each.node.op.kind for each in takers] == ["sum"]:  # a dot product
                return None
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
    kinds = [node.op.kind for node in inside]
    label = "Divide by the sum" if kinds == ["sum"] else "Normalize"
    return (label, [node.id for node in inside]) if any(kind in _LENGTHS for kind in kinds) else None


def _as_half_an_exponent(draft: Draft, power: NodeReport) -> _Step | None:
    """With its hidden factor left unsaid, a log-variance would seem to give the variance."""
    node = draft.nodes[power.edges[0].source].node if power.edges else power.node
    is_halved = (
        node.plumbing
        and len(draft.nodes[node.id].edges) == 1
        and (
            (node.op.kind, node.op.describe()) == ("mul", "0.5")
            or (node.op.kind == "div" and draft.source.terms(node.location)[1:] == ["2"])
        )
    )
    return ("exp(x / 2)", []) if is_halved else None


def _as_a_scaled_tanh(draft: Draft, tanh: NodeReport) -> _Step | None:
    """With its hidden factor left unsaid, it would seem to give values within ±1."""
    users = [draft.nodes[user].node for user in draft.users.get(tanh.node.id, ())]
    if len(users) != 1 or users[0].op.kind != "mul" or not users[0].plumbing or not tanh.edges:
        return None
    before = draft.nodes[tanh.edges[0].source].node
    is_undone = before.op.kind == "div" and before.op.describe() == users[0].op.describe() != ""
    return "Soft cap (tanh)" if is_undone else "Scaled tanh", []
