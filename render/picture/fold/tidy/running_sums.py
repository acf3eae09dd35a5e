"""Makes the first turn of a sum over blocks like the later ones, so that they all fold."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import pairwise

from modelviz.graphlib.ir.report import Edge, NodeReport
from modelviz.render.picture.fold.tidy.draft import Draft, line_of


def begin_running_sums(draft: Draft) -> None:
    """`total = x if total is None else total + x` gets a sum in its first turn too, so that all turns are alike."""
    lines: dict[Hashable, list[NodeReport]] = {}
    for entry in draft.nodes.values():
        if entry.node.op.kind == "add" and len(entry.edges) == 2 and not entry.node.plumbing:
            lines.setdefault(line_of(entry.node), []).append(entry)
    for first, *later in (sums for sums in lines.values() if len(sums) > 2):
        is_running = all(
            before.node.id in {draft.origin(edge).source for edge in each.edges}
            for before, each in pairwise([first, *later])
        )
        for terms in (first.edges, tuple(map(draft.origin, first.edges))) if is_running else ():
            one, other = (draft.nodes[edge.source].node for edge in terms)
            if (
                line_of(one) == line_of(other)
                and one.id != other.id
                and not _is_residual(draft, first, later[0])
            ):
                order = list(draft.nodes)
                _insert_a_sum(draft, first, terms, int(order.index(one.id) > order.index(other.id)))
                break


def _is_residual(draft: Draft, first: NodeReport, second: NodeReport) -> bool:
    """Whether both terms of the second sum are computed from the first."""
    return all(first.node.id in draft.behind([edge.source]) for edge in second.edges)


def _insert_a_sum(draft: Draft, second: NodeReport, terms: Sequence[Edge], earlier: int) -> None:
    """Of the `earlier` term alone, as soon as the block that gives it has ended."""
    term = terms[earlier]
    groups, id = draft.report.model.groups, f"{second.node.id} (first)"
    block = draft.nodes[term.source].node.group
    while block and block != second.node.group and groups[block].parent != second.node.group:
        block = groups[block].parent
    entries = list(draft.nodes.values())
    at = list(draft.nodes).index(term.source) + 1
    while block and block != second.node.group and f"{entries[at].node.group}.".startswith(f"{block}."):
        at += 1
    entries.insert(at, second._replace(node=second.node._replace(id=id), edges=(term,)))
    draft.nodes = {entry.node.id: entry for entry in entries}
    edges = (Edge(id, 0, edge.slot) if at == earlier else edge for at, edge in enumerate(second.edges))
    draft.nodes[second.node.id] = second._replace(edges=tuple(edges))
    draft.users[id] = [second.node.id]
    draft.users[term.source].append(id)
    draft.report = draft.report._replace(nodes={**draft.report.nodes, id: draft.nodes[id]})
