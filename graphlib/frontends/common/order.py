"""Puts the nodes of a graph in an order in which they can run, and finds the cycles that prevent that."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

Needs: TypeAlias = Sequence[Sequence[int]]
"""For each node, the positions of the nodes that feed it."""


def in_order(needs: Needs, first: Iterable[int] = ()) -> list[int]:
    """Every position, each after those that it needs. Nodes that are in such an order already stay in it.

    The search is depth first, so a branch stays together. It starts at the nodes in `first`, and it cuts a cycle.

    >>> in_order([[], [2], [0], [1]]), in_order([[], [0], [0], [2, 1]], first=[3])
    ([0, 2, 1, 3], [0, 2, 1, 3])
    """
    pending = [(start, False) for start in reversed((*first, *range(len(needs))))]
    seen, order = set(), []
    while pending:
        node, is_fed = pending.pop()
        if is_fed:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            pending += [(source, False) for source in reversed(needs[node]) if source not in seen]
    return order


def cycles_in(needs: Needs, order: Sequence[int]) -> list[list[int]]:
    """Each group of nodes that all need each other. `order` is what `in_order` gave.

    >>> cycles_in([[1], [0], [2], [0]], [1, 0, 2, 3])
    [[0, 1], [2]]
    """
    places = {node: place for place, node in enumerate(order)}
    if all(places[source] < places[node] for node in order for source in needs[node]):
        return []
    import networkx

    graph = networkx.DiGraph((source, node) for node in order for source in needs[node])
    groups = sorted(map(sorted, networkx.strongly_connected_components(graph)))
    return [group for group in groups if len(group) > 1 or group[0] in needs[group[0]]]
