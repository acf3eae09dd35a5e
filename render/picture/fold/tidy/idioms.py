"""Names the arithmetic that would be misread once its constants and statistics are hidden."""

from __future__ import annotations

import ast
import re
from itertools import islice

from modelviz.graphlib.ir.model import Node
from modelviz.graphlib.ir.report import Edge
from modelviz.render.picture.fold.layers import RESTORE
from modelviz.render.picture.fold.tidy.draft import Draft
from modelviz.render.picture.fold.tidy.steps import DEVIATION
from modelviz.render.picture.fold.words.names import POSITIONS
from modelviz.render.picture.fold.words.operations import window_of

_MOST_IN_A_BRANCH = 200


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


def name_residual_scales(draft: Draft) -> None:
    """The factor of `x + 0.2 * f(x)` is part of the design, unlike most constants."""
    for id, (node, edges, _) in draft.nodes.items():
        if node.op.kind != "mul" or node.plumbing or node.label or len(edges) != 1:
            continue
        users = [draft.nodes[user] for user in draft.users.get(id, ())]
        if re.fullmatch(r"0\.\d\d?", node.op.describe()) and [user.node.op.kind for user in users] == ["add"]:
            others = [draft.origin(edge).source for edge in draft.data_into(users[0]) if edge.source != id]
            if len(others) == 1 and _has_weights_since(draft, id, _before_a_projection(draft, others[0])):
                draft.set(id, plumbing=False, label=f"× {node.op.describe()}")


def _before_a_projection(draft: Draft, id: str) -> str:
    """What a shortcut takes, if it is a convolution with perhaps a pool and a norm that feed nothing else."""
    while len(edges := draft.nodes[id].edges) == 1 and len(draft.users[id]) == 1:
        if draft.nodes[id].node.op.family not in ("norm", "pool") and not window_of(draft.nodes[id]).kernel:
            break
        id = draft.origin(edges[0]).source
    return id


def _has_weights_since(draft: Draft, id: str, start: str) -> bool:
    """Whether a short branch with weights leads from `start` to it."""
    seen = set(pending := [id])
    for each in islice(pending, _MOST_IN_A_BRANCH):
        if each == start:
            return any(draft.nodes[step].result.params for step in pending[: pending.index(start)])
        pending += (fresh := sorted({edge.source for edge in draft.nodes[each].edges} - seen))
        seen.update(fresh)
    return False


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


def name_standardizing(draft: Draft) -> None:
    """`(x - mean) / std` of an input is one box, and so is the `y * std + mean` that undoes it."""
    for id, entry in list(draft.nodes.items()):
        if entry.node.op.kind != "div" or len(entry.edges) != 2 or entry.node.plumbing:
            continue
        centred, spread = (draft.nodes[draft.origin(edge).source] for edge in entry.edges)
        if centred.node.op.kind != "sub" or len(centred.edges) != 2:
            continue
        value, mean = map(draft.origin, centred.edges)
        is_of_an_input = draft.nodes[value.source].node.op.kind == "input"
        is_a_spread = spread.node.op.kind == "std" or spread.node.label == DEVIATION
        if not (is_of_an_input and is_a_spread and draft.is_of(draft.nodes[mean.source], ("mean",), value)):
            continue
        if {draft.origin(edge).source for edge in spread.edges} - {value.source, centred.node.id}:
            continue
        inside = {centred.node.id, spread.node.id, mean.source}
        users = {user.id for each in inside for user in draft.shown_users(each)} - inside - {id}
        undoing = [each for user in users if (each := _undoing(draft, user, mean.source, spread.node.id))]
        is_returned = any(draft.origin(Edge(each, 0, 0)).source in inside for each in draft.returned)
        if is_returned or users != {step for total, product, _ in undoing for step in (total, product)}:
            continue
        for total, product, restored in undoing:
            draft.nodes[total] = draft.nodes[total]._replace(edges=(restored, Edge(id, 0, 1)))
            draft.present(total, "unstandardize", "arithmetic")
            draft.set(total, plumbing=False, label=RESTORE)
            draft.set(product, plumbing=True)
        draft.set(id, plumbing=False, label="Standardize")
        for step in inside:
            draft.set(step, plumbing=True)


def _undoing(draft: Draft, id: str, mean: str, spread: str) -> tuple[str, str, Edge] | None:
    """If this is the sum of `y * spread + mean`: itself, the product and `y`."""
    total = draft.nodes[id]
    terms = {draft.origin(edge).source for edge in total.edges}
    if total.node.op.kind != "add" or len(terms) != 2 or mean not in terms:
        return None
    product = draft.nodes[min(terms - {mean})]
    others = [edge for edge in product.edges if draft.origin(edge).source != spread]
    is_a_product = product.node.op.kind == "mul" and len(others) == 1 < len(product.edges)
    return (id, product.node.id, others[0]) if is_a_product else None
