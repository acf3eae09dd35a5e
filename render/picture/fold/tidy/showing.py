"""Brings back the plumbing without which a model would be misread."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from math import isqrt

from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.ir.model import Node
from modelviz.graphlib.ir.report import Edge, NodeReport
from modelviz.graphlib.shapes.sizes import Size
from modelviz.render.picture.fold.layers import SPLITS, flowing_into
from modelviz.render.picture.fold.roles import PRODUCTS
from modelviz.render.picture.fold.tidy.draft import Draft, encodes_positions, line_of
from modelviz.render.picture.fold.words.classes import class_title
from modelviz.render.picture.fold.words.names import as_title, as_variable
from modelviz.render.picture.fold.words.sequences import selected_token

_REARRANGES = lazy_pattern("shuffle|patchify|partition|_reverse")
_QUERIES = lazy_pattern(r"(q|query|queries)(_.*)?")
_REGROUPS = lazy_pattern("[Rr]earrange|[Uu]nfold")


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
        if (
            len(set(ways)) > 1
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


def show_changes_of_shape(draft: Draft) -> None:
    """Patches that are cut or put together, and tokens that are picked, would be a jump from one size to another."""
    for id, entry in list(draft.nodes.items()):
        users = [draft.nodes[user].node for user in draft.users.get(id, ())]
        is_last = id in draft.returned or not all(
            user.plumbing and user.op.kind != "detach" for user in users
        )
        if not (entry.node.plumbing and is_last and len(entry.result.outputs) == 1):
            continue
        *way, origin = draft.way_back(Edge(id, 0, 0))
        before, after = draft.report.carried(origin).shape or (), entry.result.outputs[0].shape or ()
        if draft.nodes[origin.source].node.op.kind == "parameter" or before[:1] != after[:1]:
            continue
        regroups = any(
            (draft.report.carried(edge).rank or 0) > 5
            or _REGROUPS.match(draft.nodes[edge.source].node.op.kind)
            for edge in way
        )
        if regroups and (_are_patches(before, after) or _are_patches(after, before)):
            draft.set(id, plumbing=False, label="Patchify" if len(before) == 4 else "Unpatchify")
        elif (
            entry.node.op.kind == "getitem"
            and draft.nodes[origin.source].node.op.kind == "input"
            and draft.source.position(entry.node.location) == -1
        ):
            draft.set(id, plumbing=False, label="Last value")
        elif (
            entry.node.op.kind == "getitem"
            and _are_some_channels(before, after)
            and users
            and all(user.op.kind in ("add", "cat") for user in users)
        ):
            draft.set(id, plumbing=False, label="Select channels")
        elif (
            entry.node.op.kind == "getitem"
            and (count := _tokens_picked(before, after))
            and users
            and all(user.op.kind == "Linear" for user in users)
        ):
            is_known = count == 1 and draft.source.position(entry.node.location) is not None
            picked = selected_token(entry, draft.source) if is_known else counted(count, "token")
            draft.set(id, plumbing=False, label=f"Select {picked}")
        elif label := _change_of_length(
            [draft.nodes[edge.source].node.op.kind for edge in way], before, after
        ):
            draft.set(id, plumbing=False, label=label)
        elif (
            entry.node.op.kind == "getitem"
            and _is_a_crop(before, after)
            and any(user.op.family == "weights" for user in users)
        ):
            draft.set(id, plumbing=False, label="Crop")


def _change_of_length(kinds: Sequence[str], before: Sequence[Size], after: Sequence[Size]) -> str:
    """
    >>> _change_of_length(["view"], (1, 8, 3), (1, 4, 6)), _change_of_length(["transpose"], (1, 8, 4), (1, 4, 8))
    ('Stack 2 steps', '')
    """
    match before, after:
        case (_, int(length), int(width)), (_, int(steps), int(features)) if length and width and steps:
            if "repeat_interleave" in kinds and width == features and steps > length and not steps % length:
                return f"Repeat each step {steps // length} times"
            is_stacked = length > steps > 1 and not length % steps and features == width * length // steps
            if is_stacked and set(kinds) <= {"view", "reshape", "contiguous"}:
                return f"Stack {length // steps} steps"
    return ""


def _is_a_crop(before: Sequence[Size], after: Sequence[Size]) -> bool:
    """Whether at most half of each side of an image is kept.

    >>> _is_a_crop((1, 4, 64, 33), (1, 4, 12, 12)), _is_a_crop((1, 4, 64, 64), (1, 4, 62, 62))
    (True, False)
    """
    sides = zip(before[2:], after[2:])
    are_halved = all(isinstance(a, int) and isinstance(b, int) and 1 < b <= a / 2 for a, b in sides)
    return len(before) == len(after) > 3 and are_halved


def _are_patches(image: Sequence[Size], tokens: Sequence[Size]) -> bool:
    """Whether each token holds a square of pixels.

    >>> _are_patches((1, 3, 32, 32), (1, 64, 48)), _are_patches((1, 48, 8, 8), (1, 64, 48))
    (True, False)
    """
    numbers = [size for size in (*image[1:], *tokens[1:]) if isinstance(size, int) and size > 0]
    if (len(image), len(tokens), len(numbers)) != (4, 3, 5):
        return False
    channels, height, width, count, features = numbers
    side = isqrt(features // channels)
    is_square = side > 1 and features == channels * side * side and height % side == width % side == 0
    return is_square and count * side * side == height * width


def _are_some_channels(before: Sequence[Size], after: Sequence[Size]) -> bool:
    return len(before) == len(after) > 3 and before[1] != after[1] and before[2:] == after[2:]


def _tokens_picked(before: Sequence[Size], after: Sequence[Size]) -> int:
    """
    >>> _tokens_picked((1, 197, 64), (1, 100, 64)), _tokens_picked((1, 197, 64), (1, 197, 32))
    (100, 0)
    """
    are_sequences = len(before) == len(after) == 3 and before[2] == after[2] and before[1] != after[1]
    return after[1] if are_sequences and isinstance(after[1], int) else 0
