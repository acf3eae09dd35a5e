"""Leaves out the nodes and edges that tell a reader nothing."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from functools import cache

from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.ir.report import Edge, NodeReport
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import Tensor
from modelviz.render.picture.fold.layers import SPLITS, flowing_into
from modelviz.render.picture.fold.tidy.draft import Draft, encodes_positions, line_of
from modelviz.render.picture.fold.words.names import POSITIONS
from modelviz.render.picture.fold.words.operations import is_a_shift

_DROPS = lazy_pattern("dropout|droppath|stochasticdepth|^identity$|^sequential$")
_ARRANGES = lazy_pattern(r"permute|rearrange|\w*pad(layer|(ding)?.d)?|clamp|repeatinterleave|(un)?squeeze")
_MOST_STEPS_TO_A_MASK = 50


def drop_counters(draft: Draft) -> None:
    """A batch norm that is called again takes its own count of batches, which is no flow of data."""

    def counts(source: str, output: int) -> bool:
        node, _, result = draft.report.nodes[source]
        return output > 0 and node.op.family == "norm" and result.outputs[output].shape == ()

    for id, (node, edges, result) in draft.nodes.items():
        if node.op.family == "norm":
            users = (draft.nodes[user].node.op.family for user in draft.users.get(id, ()))
            if len(result.outputs) == 2 and counts(id, 1) and "norm" in users and _only_norms_take(draft, id):
                result = result._replace(outputs=result.outputs[:1], ports=())
            kept = tuple(edge for edge in edges if not counts(edge.source, edge.output))
            draft.nodes[id] = NodeReport(node, kept, result)


def _only_norms_take(draft: Draft, id: str) -> bool:
    users = (draft.report.nodes[user] for user in draft.users[id])
    takers = (user for user in users if any(edge[:2] == (id, 1) for edge in user.edges))
    is_returned = any((output.node, output.output) == (id, 1) for output in draft.report.outputs)
    return not is_returned and all(taker.node.op.family == "norm" for taker in takers)


def drop_reads_of_sizes(draft: Draft) -> None:
    """A layer for positions is often handed the tokens only to learn how many there are."""
    reads_only_sizes = cache(draft.source.reads_only_sizes)
    for id, entry in draft.nodes.items():
        node, edges, _ = entry
        is_for_positions = encodes_positions(node) or "Rotary" in node.op.kind
        if (
            node.op.kind in ("type_as", "to")
            and edges
            and draft.report.carried(edges[0]).shape != entry.result.outputs[0].shape
        ):
            draft.nodes[id] = entry._replace(edges=())  # a constant takes only its dtype
        elif edges and is_for_positions and reads_only_sizes(node.op.kind, node.location):
            draft.nodes[id] = entry._replace(edges=edges[1:])
        elif "Sinusoid" in node.op.kind and is_for_positions:  # it is added to what it takes
            sums = (draft.nodes[user.id] for user in draft.shown_users(id) if user.op.kind == "add")
            terms = {edge.source for each in sums for edge in each.edges}
            draft.nodes[id] = entry._replace(edges=tuple(edge for edge in edges if edge.source not in terms))


def hide_batching(draft: Draft) -> None:
    """Values that are joined along the batch and split again only pass through the same layers."""
    for id, (node, edges, result) in draft.nodes.items():
        if node.op.kind not in ("cat", "concat") or node.op.describe() not in ("", "dim=0") or node.label:
            continue
        later = id
        while later in draft.users and draft.nodes[later].node.op.kind not in SPLITS:
            later = draft.users[later][-1]
        split = draft.nodes[later]
        if split.node.op.kind not in SPLITS or split.node.group != node.group or len(edges) < 2:
            continue
        joined = _batches(map(draft.report.carried, edges))
        whole = _batches([*result.outputs, draft.report.carried(split.edges[0])])
        if joined == _batches(split.result.outputs) and whole[0] == whole[-1] != joined[0]:
            draft.set(id, plumbing=True)
            draft.set(later, plumbing=True)


def _batches(values: Iterable[Tensor]) -> list[Size | None]:
    return [value.shape[0] if value.shape else None for value in values]


def make_copies_agree(draft: Draft) -> None:
    """What one line does is shown in every copy or turn, or in none. Otherwise they would not fold.

    A loop's first turn may work on constants, which are plumbing, and a last copy may give what nothing takes.
    """
    lines: dict[Hashable, list[NodeReport]] = {}
    for entry in draft.nodes.values():
        if entry.node.location and entry.node.location.line:
            lines.setdefault(line_of(entry.node), []).append(entry)
    looped = {draft.report.model.groups[id].parent for id in draft.report.model.groups if id.endswith("@3")}
    for first, *later in lines.values():
        if not first.node.plumbing and len(later) > 1 and not draft.shown_users(later[-1].node.id):
            draft.set(later[-1].node.id, plumbing=later[-2].node.plumbing)
        elif (
            first.node.plumbing and len(later) > 1 and first.node.group in looped and not first.result.params
        ):
            for entry in later:
                if entry.node.group == first.node.group:
                    draft.set(entry.node.id, plumbing=True)


def drop_masks_made_from_tokens(draft: Draft) -> None:
    """Their edges would pass for a way around the embedding. A mask that is an input of its own keeps its edges."""
    for id, entry in () if draft.report.has_errors else draft.nodes.items():  # the mask may be the cause
        if (
            entry.node.op.kind in ("masked_fill", "masked_scatter", "where", "mul", "div")
            or entry.node.op.family == "attention"
        ):
            masks = {edge: _steps_to_a_mask(draft, edge) for edge in entry.edges}
            draft.nodes[id] = entry._replace(edges=tuple(edge for edge in entry.edges if not masks[edge]))
            for step in {step for steps in masks.values() for step in steps} - draft.returned:
                draft.set(step, plumbing=True)


def _steps_to_a_mask(draft: Draft, mask: Edge) -> set[str]:
    """The nodes that make it, if they compare the integers of inputs which also feed a layer with weights."""
    pending, inputs, compares = [mask.source], set[str](), False
    for id in pending:
        node, edges, result = draft.nodes[id]
        if node.op.kind == "input":
            inputs.add(id)
        elif len(pending) > _MOST_STEPS_TO_A_MASK or result.params or not result.outputs:
            return set()
        compares |= result.outputs[0].dtype == "bool"
        pending += {edge.source for edge in edges}.difference(pending)
    is_boolean = draft.report.carried(mask).dtype == "bool"
    are_tokens = all(
        any(user.op.family == "weights" for user in draft.shown_users(id))
        and (is_boolean or draft.nodes[id].result.outputs[0].dtype in ("i32", "i64"))
        for id in inputs
    )
    return set(pending) - inputs if inputs and compares and are_tokens else set()


def drop_what_is_never_called(draft: Draft) -> None:
    """Such a layer is there only to bear a warning, which a figure doesn't draw. An input may be unused too."""
    warned = {each.node for each in draft.report.diagnostics if each.code == "unused"}
    faulty = {each.node for each in draft.report.diagnostics if each.severity == "error"}
    for id, (node, edges, _) in list(draft.nodes.items()):
        if edges or id in draft.returned or id in faulty:
            continue
        if node.op.kind == "input":
            draft.set(id, plumbing=not _flows_to_a_layer(draft, id) and len(draft.nodes) > 1)
        elif id in warned and id not in draft.users:
            del draft.nodes[id]


def _flows_to_a_layer(draft: Draft, id: str) -> bool:
    """Whether its elements, and not only its shape, reach an output or a node that is shown."""
    seen = set(pending := [id])
    for source in pending:
        for user in (draft.nodes[each] for each in draft.users.get(source, ()) if each not in seen):
            edges = flowing_into(user)
            if any(edge.source == source and draft.report.carried(edge).value is None for edge in edges):
                if not user.node.plumbing or user.node.id in draft.returned:
                    return True
                seen.add(user.node.id)
                pending.append(user.node.id)
    return False


def hide_dead_joins(draft: Draft) -> None:
    """The last turn of a loop may join or pool values for a next turn that never comes."""
    for id, entry in draft.nodes.items():
        if entry.node.op.family in ("shape", "pool") and id not in draft.users and id not in draft.returned:
            draft.set(id, plumbing=True)


def hide(draft: Draft, is_idle: Callable[[Draft, NodeReport], bool]) -> None:
    shown = [entry for entry in draft.nodes.values() if not (entry.node.plumbing or entry.node.label)]
    busy = {line_of(entry.node) for entry in shown if not is_idle(draft, entry)}
    for entry in shown:
        if line_of(entry.node) not in busy:
            draft.set(entry.node.id, plumbing=True)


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
    if kind == "add" and any(_is_a_learned_bias(draft, edge.source) for edge in edges):
        return True
    if kind in ("div", "add"):
        return sum(not _is_a_number(draft, edge) for edge in edges) < 2
    if kind in ("mul", "where", "maskedfill"):
        return sum(not draft.is_constant(edge.source) for edge in edges) < 2
    if kind == "getitem":  # picking one token is part of the model
        is_a_table = draft.nodes[edges[0].source].node.op.kind == "parameter"
        before, after = draft.report.carried(edges[0]).shape or (), result.outputs[0].shape
        is_one = ranks == (3, 2) or (
            ranks == (4, 3)
            and draft.source.position(node.location) is not None
            and after == (*before[:2], before[3])
        )
        return len(edges) == 1 and (not is_one or is_a_table or before[-2] == 1)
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
        return not draft.follows_weights(node.id)
    if kind == "reshape":  # it only adds or drops axes of size 1
        before, after = (each.shape or () for each in (draft.report.carried(edges[0]), result.outputs[0]))
        return bool(before) and [size for size in before if size != 1] == [
            size for size in after if size != 1
        ]
    if kind == "flatten":  # after a global pool, it only drops axes of size 1
        before, after = draft.report.carried(edges[0]).shape or (), result.outputs[0].shape or ()
        return len(after) != 2 or before[-1:] == after[-1:] or set(before[2:]) == {1}
    return kind == "einsum" and ranks[0] == ranks[1] and not edges[1:]


def _is_a_learned_bias(draft: Draft, id: str) -> bool:
    node, _, result = draft.report.nodes[id]
    is_a_vector = node.op.kind == "parameter" and result.outputs[0].rank == 1 and not POSITIONS.search(id)
    return is_a_vector and {draft.nodes[user].node.op.kind for user in draft.users.get(id, ())} == {"add"}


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
