"""Tells which operations a picture can do without."""

from __future__ import annotations

import re
from itertools import islice

from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.ir.report import Edge, NodeReport
from modelviz.render.picture.fold.layers import flowing_into
from modelviz.render.picture.fold.tidy.draft import Draft, line_of
from modelviz.render.picture.fold.words.names import POSITIONS
from modelviz.render.picture.fold.words.operations import is_a_shift

_MOST_STEPS_FROM_A_TABLE, _MOST_DEALT = 10, 100
_DROPS = lazy_pattern("dropout|droppath|stochasticdepth|^identity$|^sequential$")
_ARRANGES = lazy_pattern(
    r"permute|rearrange|viewas(complex|real)|\w*pad(layer|(ding)?.d)?|clamp|repeatinterleave|(un)?squeeze"
)


def does_nothing(draft: Draft, entry: NodeReport) -> bool:
    """Whether it is dropout, takes a constant that has no value to show, or picks what nothing takes."""
    node, kind = entry.node, entry.node.op.kind.lower().replace("_", "")
    if kind == "sub":  # but not `1 - gate`
        if len(entry.edges) == 1:
            return draft.source.only_subtracts_from_variables(node.location)
        return len(entry.edges) == 2 and draft.is_constant(entry.edges[1].source)
    is_by_one = kind in ("mul", "div", "add") and len(entry.edges) == 1 and node.op.describe() in ("", "1")
    return (
        (is_by_one and not entry.result.params)
        or bool(_DROPS.search(kind))
        or (kind == "getitem" and not _flows_on(draft, node.id))
    )


def _flows_on(draft: Draft, id: str) -> bool:
    """Whether anything takes its elements, and not just its shape."""
    users = (draft.nodes[user] for user in draft.users.get(id, ()))
    return any(edge.source == id for user in users for edge in flowing_into(user))


def is_idle(draft: Draft, entry: NodeReport) -> bool:
    """Whether a paper would leave it out: dropout, padding, a constant factor, a mask or a change of layout."""
    node, edges, result = entry
    kind = node.op.kind.lower().replace("_", "")
    if does_nothing(draft, entry) or (_ARRANGES.fullmatch(kind) and not is_a_shift(entry)):
        return True
    if kind == "add" and len(edges) == 1 and [len(param.shape) for param in result.params] == [1]:
        return draft.nodes[edges[0].source].node.op.family == "weights"  # the bias of an exported layer
    if kind == "parameter" and not POSITIONS.search(node.id):  # a norm's, or one of many operands
        users = [draft.nodes[user.id] for user in draft.shown_users(node.id)]
        return (
            _is_a_learned_bias(draft, node.id)
            or bool(users)
            and all(
                (user.node.op.family == "norm" and result.outputs[0].rank == 1)
                or (len(user.edges) > 3 and user.node.op.family != "shape")
                for user in users
            )
        )
    if result.params or not edges or not result.outputs:
        return False
    ranks = draft.report.carried(edges[0]).rank, result.outputs[0].rank
    if kind == "add" and len(edges) == 2 and _is_a_bias(draft, *edges):
        return True
    if kind == "add" and any(_is_a_learned_bias(draft, draft.origin(edge).source) for edge in edges):
        return True
    if kind in ("interpolate", "cat") and _is_a_table_of_positions(draft, entry):
        return True
    if kind in ("div", "add"):
        return sum(not _is_a_number(draft, edge) for edge in edges) < 2
    if kind in ("mul", "where", "maskedfill"):
        return sum(not draft.is_constant(edge.source) for edge in edges) < 2
    if (
        kind in ("getitem", "indexselect")
        and edges[1:]
        and all(draft.is_constant(e.source) for e in edges[1:])
    ):
        return (
            bool(POSITIONS.search(table := draft.origin(edges[0]).source))
            and draft.nodes[table].node.op.kind == "parameter"
        )
    if kind == "getitem":  # picking one token is part of the model
        is_a_table = draft.nodes[edges[0].source].node.op.kind == "parameter"
        before, after = draft.report.carried(edges[0]).shape or (), result.outputs[0].shape
        is_one = ranks == (3, 2) or (
            ranks == (4, 3)
            and draft.source.position(node.location) is not None
            and after == (*before[:2], before[3])
        )
        return len(edges) == 1 and (not is_one or is_a_table or before[-2] == 1 or _deals_out(draft, entry))
    if kind in ("cat", "concat", "stack"):  # of one value, or of a value and repeats of its ends
        ways = [draft.way_back(edge) for edge in edges]
        repeats = any(draft.nodes[edge.source].node.op.kind == "repeat" for way in ways for edge in way)
        return len({way[-1][:2] for way in ways}) == 1 and (repeats or _keeps_its_size(draft, entry))
    if kind == "setitem":  # it collects parts in a tensor that began empty
        target = draft.report.nodes[edges[0].source].node
        return target.op.kind in (
            "setitem",
            "zeros",
            "new_zeros",
            "empty",
            "zeros_like",
            "empty_like",
            "new_empty",
        )
    if kind == "detach":  # there is no gradient to stop
        return node.id not in draft.after_weights
    takes_a_stack = kind in ("mean", "sum") and draft.nodes[edges[0].source].node.op.kind == "stack"
    if kind in ("reshape", "interpolate") or takes_a_stack:
        return _keeps_its_size(draft, entry)
    if kind == "flatten":  # after a global pool, it only drops axes of size 1
        before, after = draft.report.carried(edges[0]).shape or (), result.outputs[0].shape or ()
        return len(after) != 2 or before[-1:] == after[-1:] or set(before[2:]) == {1}
    return kind == "einsum" and ranks[0] == ranks[1] and not edges[1:]


def _deals_out(draft: Draft, pick: NodeReport) -> bool:
    """Whether it is one of the picks that hand each place along an axis to a layer of its own."""
    takers = [draft.nodes[user] for user in draft.users.get(pick.node.id, ())]
    size = (draft.report.carried(pick.edges[0]).shape or ())[1]
    if not (takers and all(each.result.parameters != 0 for each in takers) and isinstance(size, int)):
        return False
    if not 2 < size <= _MOST_DEALT or draft.source.position(pick.node.location) is not None:
        return False
    return size == sum(
        line_of(draft.nodes[id].node) == line_of(pick.node) for id in draft.users[pick.edges[0].source]
    )


def _keeps_its_size(draft: Draft, entry: NodeReport) -> bool:
    """Whether it gives the shape that it takes, but for axes of size 1."""
    before, after = (
        each.shape or () for each in (draft.report.carried(entry.edges[0]), entry.result.outputs[0])
    )
    return bool(before) and [size for size in before if size != 1] == [size for size in after if size != 1]


def _is_a_learned_bias(draft: Draft, id: str) -> bool:
    node, _, result = draft.report.nodes[id]
    if node.op.kind != "parameter" or POSITIONS.search(id):
        return False
    if result.outputs[0].rank == 1 and {draft.nodes[u].node.op.kind for u in draft.users.get(id, ())} == {
        "add"
    }:
        return True
    is_named_so = re.search(r"scale_shift|modulation|(^|\.)bias$", id)
    return bool(is_named_so) and [user.op.kind for user in draft.shown_users(id)] in (["add"], [])


def _is_a_table_of_positions(draft: Draft, entry: NodeReport) -> bool:
    """Whether it only resizes one, or joins its pieces again."""
    pending, tables = [entry], set[str]()
    for each in islice(pending, _MOST_STEPS_FROM_A_TABLE):
        for source in (draft.nodes[draft.origin(edge).source] for edge in draft.data_into(each)):
            if source.node.op.kind in ("interpolate", "cat", "getitem"):
                pending.append(source)
            else:
                tables.add(source.node.id)
    is_one = len(tables) == 1 and len(pending) <= _MOST_STEPS_FROM_A_TABLE
    return (
        is_one
        and draft.nodes[min(tables)].node.op.kind == "parameter"
        and bool(POSITIONS.search(min(tables)))
    )


def _is_a_bias(draft: Draft, value: Edge, added: Edge) -> bool:
    """Whether a constant with one number for each feature is added to what a linear layer gives."""
    *rest, last = draft.report.carried(added).shape or (0,)
    return (
        draft.nodes[value.source].node.op.kind.lower() == "linear"
        and all(size == 1 for size in rest)
        and (last,) == (draft.report.carried(value).shape or ())[-1:]
        and draft.is_constant(added.source)
    )


def _is_a_number(draft: Draft, edge: Edge) -> bool:
    return draft.report.carried(edge).shape == () and draft.is_constant(edge.source)
