"""Makes one box of `a * g + b * (1 - g)`."""

from __future__ import annotations

from itertools import permutations, product

from modelviz.graphlib.ir.report import Edge, NodeReport
from modelviz.render.picture.fold.layers import BLEND
from modelviz.render.picture.fold.tidy.draft import Draft


def name_blends(draft: Draft) -> None:
    """Its third input is the gate, unless that is a weight which nothing else uses."""
    gone: set[str] = set()
    for id, entry in list(draft.nodes.items()):
        if entry.node.plumbing or entry.node.label or not (found := _blend(draft, entry)):
            continue
        edges, inside = found
        values = [draft.origin(edge) for edge in edges]
        are_apart = len({value[:2] for value in values}) == len(edges)
        if not (are_apart and any(map(draft.is_data, values[:2])) and draft.returned.isdisjoint(inside)):
            continue
        weight = _own_weight(draft, edges[2], id, inside) if edges[2:] else []
        edges = edges[:2] if weight or draft.is_constant(edges[-1].source) else edges
        draft.nodes[id] = entry._replace(edges=tuple(e._replace(slot=at) for at, e in enumerate(edges)))
        draft.present(id, "blend", "arithmetic", "learned ratio" * bool(weight))
        draft.set(id, plumbing=False, label=BLEND)
        gone.update(inside[:2])
        for each in (
            *inside[:2],
            *weight,
            *(rest for rest in inside[2:] if gone.issuperset(draft.users[rest])),
        ):
            draft.set(each, plumbing=True)
        if weight:
            draft.hand_over_weights(weight[-1], id)


def _blend(draft: Draft, total: NodeReport) -> tuple[list[Edge], list[str]] | None:
    """`a`, `b` and `g`, and the nodes of the two products and of `1 - g`."""
    if total.node.op.kind == "lerp" and len(total.edges) > 1:
        return list(total.edges), []
    is_a_sum = total.node.op.kind == "add" and not total.node.op.describe().startswith("alpha")
    terms = [draft.nodes[edge.source] for edge in total.edges] if is_a_sum else []
    are_products = all(
        each.node.op.kind == "mul" and len(each.edges) == 2 and draft.users[each.node.id] == [total.node.id]
        for each in terms
    )
    if len(terms) != 2 or not are_products or any(each.node.plumbing for each in terms):
        return None
    for one, other in permutations(terms):
        for (a, gate), (b, rest) in product(permutations(one.edges), permutations(other.edges)):
            node, taken, _ = draft.nodes[rest.source]
            if (
                node.op.kind in ("sub", "rsub")
                and [edge[:2] for edge in taken] == [gate[:2]]
                and draft.source.terms(node.location)[:1] == ["1"]
            ):
                return [a, b, gate], [one.node.id, other.node.id, node.id]
    return None


def _own_weight(draft: Draft, gate: Edge, blend: str, inside: list[str]) -> list[str]:
    """The nodes from the gate back to its parameter, if they feed only the blend. A sigmoid may stand between."""
    steps = [draft.nodes[draft.origin(gate).source]]
    if steps[0].node.op.kind.lower() == "sigmoid" and steps[0].edges:
        steps.append(draft.nodes[draft.origin(steps[0].edges[0]).source])
    ids = [each.node.id for each in steps]
    is_learned = steps[-1].node.op.kind == "parameter" and any(p.trainable for p in steps[-1].result.params)
    users = {user.id for id in (*ids, *inside) for user in draft.shown_users(id)}
    is_own = users <= {blend, *inside, *ids}
    return ids if is_learned and is_own and draft.returned.isdisjoint(ids) else []
