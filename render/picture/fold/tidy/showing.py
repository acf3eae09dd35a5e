"""Brings back the plumbing without which a model would be misread."""

from __future__ import annotations

import re
from collections.abc import Iterable

from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.ir.model import Node
from modelviz.graphlib.ir.report import NodeReport
from modelviz.render.picture.fold.layers import SPLITS, flowing_into
from modelviz.render.picture.fold.roles import PRODUCTS
from modelviz.render.picture.fold.tidy.draft import Draft, encodes_positions, line_of
from modelviz.render.picture.fold.words.classes import class_title
from modelviz.render.picture.fold.words.names import as_title, as_variable
from modelviz.render.picture.fold.words.operations import is_a_shift

_REARRANGES = lazy_pattern("shuffle|patchify|partition|_reverse")
_QUERIES = lazy_pattern(r"(q|query|queries)(_.*)?")


def show_what_defines_it(draft: Draft) -> None:
    """Positional encodings, splits whose parts have names, shuffles, noise, and a state that begins as zeros."""
    splits = (entry.node for entry in draft.nodes.values() if entry.node.op.kind in SPLITS)
    of_data = {line_of(node) for node in splits if not draft.is_constant(node.id)}  # in any turn of a loop
    for id, entry in list(draft.nodes.items()):
        node, _, result = entry
        if not node.plumbing or id not in draft.users:
            continue
        if _splits_indices(entry):
            continue
        if (names := _names_of_parts(draft, entry)) and line_of(node) in of_data:
            draft.nodes[id] = entry._replace(result=result._replace(ports=names))
            draft.set(id, plumbing=False)
        elif _is_added_positions(draft, node) or _is_a_first_state(draft, entry):
            draft.nodes[id] = entry._replace(edges=())  # it takes only sizes from what feeds it
            names = () if encodes_positions(node) else draft.source.variables(node.location)
            label = f"{as_variable(names[0])} (initially zero)" if names else None
            draft.set(id, plumbing=False, label=label)
        elif node.op.kind in ("randn", "randn_like", "normal", "normal_") and _is_added_noise(draft, node):
            draft.nodes[id] = entry._replace(edges=())
            draft.set(id, plumbing=False)
            for user in draft.users[id]:
                draft.set(user, plumbing=draft.report.nodes[user].node.plumbing)
        elif node.op.kind in ("view_as", "clone") and (kind := draft.source.autograd_class(node.location)):
            draft.set(id, plumbing=False, label=class_title(kind))  # it only changes the gradient
        elif is_a_shift(entry) and not draft.is_constant(id) and draft.shown_users(id):
            draft.set(id, plumbing=False)
        elif label := _rearrangement(draft, node):
            draft.set(id, plumbing=False, label=node.label or label)


def _splits_indices(entry: NodeReport) -> bool:
    """Such as the two ends of a graph's edges."""
    return entry.node.op.kind in SPLITS and all(value.dtype == "i64" for value in entry.result.outputs)


def _names_of_parts(draft: Draft, entry: NodeReport) -> tuple[str, ...]:
    """Of a split, unless it is that of the usual attention into queries, keys and values."""
    names = draft.source.variables(entry.node.location) if entry.node.op.kind in SPLITS else ()
    if len(names) != len(entry.result.outputs) or len(names) < 2 or not draft.shown_users(entry.node.id):
        return ()
    if not _QUERIES.fullmatch(names[0]):
        return names
    return (
        ()
        if _has_usual_attention(draft, entry.node)
        else tuple(name.upper() if len(name) == 1 else name for name in names)
    )


def _has_usual_attention(draft: Draft, split: Node) -> bool:
    """Whether attention follows in its module, or a softmax of a product."""
    seen = set(pending := [(split.id, False)])
    for id, is_a_product in pending:
        for user in draft.shown_users(id):
            if user.op.family == "attention" or (is_a_product and user.op.kind.lower() == "softmax"):
                return True
            step = user.id, is_a_product or user.op.kind in PRODUCTS
            if step not in seen and f"{user.group}.".startswith(f"{split.group}."):
                seen.add(step)
                pending.append(step)
    return False


def _is_added_positions(draft: Draft, node: Node) -> bool:
    return encodes_positions(node) and any(user.op.kind == "add" for user in draft.shown_users(node.id))


def _is_added_noise(draft: Draft, node: Node) -> bool:
    return all(draft.nodes[user].node.op.kind in ("mul", "add") for user in draft.users[node.id])


def _is_a_first_state(draft: Draft, entry: NodeReport) -> bool:
    """Whether it is a sequence of zeros that a block adds to."""
    node, _, result = entry
    if node.op.kind not in ("zeros", "zeros_like", "new_zeros") or result.outputs[0].rank != 3:
        return False
    takers = (draft.nodes[user].node for user in draft.users[node.id])
    return any(each.op.kind == "add" and each.group != node.group and not each.plumbing for each in takers)


def _rearrangement(draft: Draft, node: Node) -> str:
    """The name of the function in which it moves axes, if that is a step such as a channel shuffle."""
    function = draft.source.function(node.location) if node.op.kind in ("transpose", "permute") else None
    if not function or draft.is_constant(node.id):
        return ""
    kind = draft.report.model.groups[node.group].kind if node.group else ""
    if re.fullmatch("(Channel)?Shuffle(Block|Layer)?", kind):
        return "Channel shuffle"
    return as_title(function.name) if _REARRANGES.search(function.name) and draft.shown_users(node.id) else ""


def show_splits(draft: Draft) -> None:
    """Where the parts go different ways, each layer after a hidden split would seem to take the whole."""
    for id, entry in list(draft.nodes.items()):
        node, edges, result = entry
        if not (node.plumbing and edges and node.op.kind.lower() in SPLITS) or node.op.kind == "unbind":
            continue
        ways = [_takers(draft, id, part) for part in range(len(result.outputs))]
        ways = [way for way in ways if way]
        is_returned = not draft.returned.isdisjoint([id, *draft.users.get(id, ())])
        if (
            (len(set(ways)) > 1 or (is_returned and 0 < len(ways) < len(result.outputs)))
            and not all(_leads_to_attention(draft, way) for way in ways)
            and not (draft.is_constant(id) or _splits_indices(entry))
        ):
            ports = _names_of_parts(draft, entry) or result.ports
            draft.nodes[id] = entry._replace(result=result._replace(ports=ports))
            draft.set(id, plumbing=False)


def _takers(draft: Draft, id: str, output: int) -> frozenset[str]:
    """The shown nodes that one of its outputs feeds."""
    users = (draft.nodes[user] for user in draft.users.get(id, ()))
    direct = (user.node for user in users if any(edge[:2] == (id, output) for edge in flowing_into(user)))
    return frozenset(
        each.id for node in direct for each in (draft.shown_users(node.id) if node.plumbing else [node])
    )


def _leads_to_attention(draft: Draft, ids: Iterable[str]) -> bool:
    """Whether attention or a product is a few steps on, with no projection between, as it is from a query."""
    seen = set(pending := list(ids))
    for id in pending:
        op = draft.nodes[id].node.op
        if op.family == "weights" or len(seen) > 30:
            continue
        if op.family == "attention" or op.kind.lower() in PRODUCTS:
            return True
        pending += (fresh := sorted({user.id for user in draft.shown_users(id)} - seen))
        seen.update(fresh)
    return False
