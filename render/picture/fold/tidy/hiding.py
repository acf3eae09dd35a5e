"""Leaves out the nodes and edges that tell a reader nothing."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from itertools import takewhile

from modelviz.graphlib.ir.model import Node
from modelviz.graphlib.ir.report import Edge, NodeReport
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import Tensor
from modelviz.render.picture.fold.layers import SPLITS, flowing_into
from modelviz.render.picture.fold.tidy.draft import Draft, encodes_positions, line_of
from modelviz.render.picture.fold.words.names import uncalled
from modelviz.render.picture.fold.words.vocabulary import ROTARY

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


def drop_caches(draft: Draft) -> None:
    """What a layer keeps from its first call for all the later ones, such as a grid, is no flow between them."""
    for id, (node, edges, result) in draft.nodes.items():
        last = len(result.outputs) - 1
        users = (draft.nodes[user] for user in set(draft.users.get(id, ())) if last > 0)
        takers = [user for user in users if any(edge[:2] == (id, last) for edge in user.edges)]
        are_later_calls = all(uncalled(t.node.id) == id and len(t.result.outputs) == last for t in takers)
        if len(takers) > 1 and are_later_calls and not (result.params or id in draft.returned):
            draft.nodes[id] = NodeReport(node, edges, result._replace(outputs=result.outputs[:-1], ports=()))
            for taker in takers:
                kept = tuple(edge for edge in taker.edges if edge[:2] != (id, last))
                draft.nodes[taker.node.id] = taker._replace(edges=kept)


def hide_rescaled_weights(draft: Draft) -> None:
    """A layer's weight that `forward` only adjusts in place, as by `self.fc.weight.div_(2)`, stays that layer's own."""
    for id, (node, _, given) in list(draft.nodes.items()):
        layer = id.rpartition(".")[0]
        if node.op.kind != "parameter" or layer not in draft.users.get(id, ()) or id in draft.returned:
            continue
        if any(uncalled(user.id) != layer for user in draft.shown_users(id)):
            continue
        for call in {user for user in draft.users[id] if uncalled(user) == layer}:
            taker, edges, result = draft.nodes[call]
            owner, gained = (None, given.parameters) if call == layer else (layer, 0)
            params = tuple(each._replace(owner=owner) if each.owner == id else each for each in result.params)
            result = result._replace(params=params, parameters=result.parameters + gained)
            draft.nodes[call] = NodeReport(taker, tuple(edge for edge in edges if edge.source != id), result)
        draft.nodes[id] = NodeReport(
            node._replace(plumbing=True), (), given._replace(params=(), parameters=0)
        )


def hide_picks(draft: Draft) -> None:
    """A layer that only hands on one of its inputs would seem to join them all."""
    for id, entry in draft.nodes.items():
        if entry.node.op.family == "other" and (
            found := re.fullmatch(r"gives input (\d+)", entry.node.op.describe())
        ):
            draft.nodes[id] = entry._replace(edges=entry.edges[int(found[1]) - 1 :][:1])
            draft.set(id, plumbing=not entry.node.label)


def drop_reads_of_sizes(draft: Draft) -> None:
    """A layer for positions is often handed the tokens only to learn how many there are."""
    reads_only_sizes = cache(draft.source.reads_only_sizes)
    for id, entry in draft.nodes.items():
        node, edges, _ = entry
        is_for_positions = _may_be_rotary(node)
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


def hide_anchors(draft: Draft) -> None:
    """A detector's anchors are made from the sizes of its features, and are no way around its heads."""
    anchors: set[str] = set()
    for id, entry in draft.nodes.items():
        if re.fullmatch(r"\w*(Anchor|DefaultBox)Generator|PriorBox", entry.node.op.kind):
            draft.nodes[id] = entry._replace(edges=())
        elif not (anchors and entry.edges and anchors.issuperset(edge.source for edge in entry.edges)):
            continue
        anchors.add(id)
        draft.set(id, plumbing=True)


def drop_rotary_tables(draft: Draft) -> None:
    """The attention that takes them says so. What they alone are made from goes with them."""

    def rotates(node: Node) -> bool:
        function = draft.source.function(node.location)
        return bool(function and re.search(ROTARY, function.name))

    encoders = (id for id, entry in draft.nodes.items() if _may_be_rotary(entry.node))
    tables = {id for id in encoders if (users := draft.shown_users(id)) and all(map(rotates, users))}
    if tables and not draft.report.has_errors:
        before = draft.behind(tables)
        for id in tables:
            draft.nodes[id] = draft.nodes[id]._replace(edges=())
        for id in (before - draft.behind(draft.returned)) | tables:
            draft.set(id, plumbing=True)


def _may_be_rotary(node: Node) -> bool:
    return encodes_positions(node) or "Rotary" in node.op.kind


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
    alive = draft.behind(id for id, entry in draft.nodes.items() if not entry.node.plumbing)
    for first, *later in lines.values():
        if not first.node.plumbing and len(later) > 1 and later[-1].node.id not in alive:
            dead = list(takewhile(lambda entry: entry.node.id not in alive, reversed(later)))
            are_the_only = all(entry.node.id in alive for entry in later[: -len(dead)])
            for entry in dead if are_the_only and 2 * len(dead) <= len(later) else ():
                draft.set(entry.node.id, plumbing=later[-len(dead) - 1].node.plumbing)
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
    """A layer with no edges is there only to bear a warning, which a figure doesn't draw. Inputs may be unused too."""
    faulty = {each.node for each in draft.report.diagnostics if each.severity == "error"}
    for id, (node, edges, _) in list(draft.nodes.items()):
        if edges or id in draft.returned or id in faulty:
            continue
        if node.op.kind == "input":
            draft.set(
                id, plumbing=(node.plumbing or not _flows_to_a_layer(draft, id)) and len(draft.nodes) > 1
            )
        elif id not in draft.users:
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
