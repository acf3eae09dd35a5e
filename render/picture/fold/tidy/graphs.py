"""Finds where a graph network sends values along its edges, and says how they are combined."""

from __future__ import annotations

import re
from itertools import islice, permutations

from modelviz.graphlib.ir.report import Edge, NodeReport
from modelviz.render.picture.fold.layers import SPLITS, SUMS_BY_INDEX, flowing_into
from modelviz.render.picture.fold.tidy.draft import Draft, line_of

_MOST_STEPS = 60
_LOOK_UPS = ("getitem", "index_select")


def name_message_passing(draft: Draft) -> None:
    """`zeros.index_add(0, targets, weights * x[sources])` is one box. Of a longer message, only the sum is named."""
    for id, entry in list(draft.nodes.items()):
        if entry.node.plumbing or entry.node.label or not (way := _way_to_combine(draft, entry)):
            continue
        given = entry.edges[-2:]
        targets, sent = given if entry.node.op.kind in SUMS_BY_INDEX else reversed(given)
        if not (graph := _graph_behind(draft, targets)):
            continue
        messages = draft.nodes[draft.origin(sent).source]
        inside, notes = [messages], [f"{way} over neighbours"]
        is_weighted = messages.node.op.kind == "mul" and len(messages.edges) == 2
        for value, weights in permutations(messages.edges) if is_weighted else ():
            look_up = draft.nodes[draft.origin(value).source]
            is_one_each = (draft.report.carried(weights).shape or ())[-1:] == (1,)
            if is_one_each and _reads_neighbours(draft, look_up, graph, targets):
                inside = [messages, look_up]
                by_degree = _comes_from_degrees(draft, weights, graph)
                notes = [*notes, "degree-normalised"] if by_degree else [f"weighted {notes[0]}"]
                break
        is_sealed = all(len(draft.shown_users(each.node.id)) == 1 for each in inside)
        is_sealed &= draft.returned.isdisjoint(each.node.id for each in inside)
        if is_sealed and _reads_neighbours(draft, inside[-1], graph, targets):
            draft.present(id, "message_passing", "arithmetic", ", ".join(notes))
            draft.set(id, plumbing=False, label="Message passing")
            for each in inside:
                draft.set(each.node.id, plumbing=True)
        elif any(_reads_neighbours(draft, each, graph, targets) for each in _steps_to(draft, sent)):
            draft.set(id, plumbing=False, label=notes[0].capitalize())
    _join_sums_over_hops(draft)


def _join_sums_over_hops(draft: Draft) -> None:
    """`total = total + x` after each round of messages is one sum, of all the rounds."""
    rounds = (id for id, entry in draft.nodes.items() if entry.node.op.kind == "message_passing")
    takers = ({user.id: user.op.kind for user in draft.shown_users(id)} for id in rounds)
    sums = {id for each in takers for id, kind in each.items() if kind == "add"}
    for id in sums - draft.returned:
        node, users = draft.nodes[id].node, draft.users.get(id, [])
        if len(users) == 1 and users[0] in sums and line_of(draft.nodes[users[0]].node) == line_of(node):
            draft.set(id, plumbing=True)


def _way_to_combine(draft: Draft, entry: NodeReport) -> str:
    if entry.node.op.kind in SUMS_BY_INDEX:
        return "sum" * (len(entry.edges) == 3 and draft.is_constant(entry.edges[0].source))
    found = re.fullmatch("(Sum|Mean|Max|Min)Aggregation", entry.node.op.kind)
    return found[1].lower() if found and len(entry.edges) == 2 else ""


def _steps_to(draft: Draft, edge: Edge) -> list[NodeReport]:
    """The nearest nodes that a value is computed from."""
    pending = [edge.source]
    for id in islice(pending, _MOST_STEPS):
        pending += dict.fromkeys(e.source for e in flowing_into(draft.nodes[id]) if e.source not in pending)
    return [draft.nodes[id] for id in pending]


def _graph_behind(draft: Draft, edge: Edge) -> str:
    """The list of edges, an input of two rows of integers, if the value is made from nothing else."""
    steps = _steps_to(draft, edge)
    match [each for each in steps if each.node.op.kind == "input" or each.result.params]:
        case [(node, _, result)] if len(steps) <= _MOST_STEPS and node.op.kind == "input":
            ends = result.outputs[0]
            return node.id * (ends.dtype in ("i32", "i64") and (ends.shape or ())[:-1] == (2,))
    return ""


def _reads_neighbours(draft: Draft, entry: NodeReport, graph: str, targets: Edge) -> bool:
    """Whether it takes a row of features for each edge, from the end that is not the target."""
    if entry.node.op.kind not in _LOOK_UPS or len(entry.edges) != 2:
        return False
    features, sources = entry.edges
    return _graph_behind(draft, sources) == graph != _graph_behind(draft, features) and _end(
        draft, sources
    ) != _end(draft, targets)


def _end(draft: Draft, index: Edge) -> object:
    """Which row of the list of edges it is."""
    for edge in draft.way_back(index):
        node = draft.nodes[edge.source].node
        if node.op.kind in SPLITS:
            return str(edge.output)
        if node.op.kind == "getitem" and draft.report.carried(edge).rank == 1:
            return draft.source.subscript(node.location) or node.id
    return index.source


def _comes_from_degrees(draft: Draft, weights: Edge, graph: str) -> bool:
    """Whether they are worked out from the graph alone, by dividing by a count at each node."""
    divisors = (edge for each in _steps_to(draft, weights) for edge in _divisors(draft, each))
    kinds = {each.node.op.kind for edge in divisors for each in _steps_to(draft, edge)}
    return bool(kinds & {*SUMS_BY_INDEX, "bincount"}) and _graph_behind(draft, weights) == graph


def _divisors(draft: Draft, entry: NodeReport) -> tuple[Edge, ...]:
    op = entry.node.op
    if op.kind == "div":
        is_of_a_number = "".join(draft.source.terms(entry.node.location)[:1])[:1].isdigit()
        return entry.edges if is_of_a_number else entry.edges[1:]
    inverts = op.kind in ("rsqrt", "reciprocal") or (op.kind == "pow" and op.describe().startswith("-"))
    return entry.edges if inverts else ()
