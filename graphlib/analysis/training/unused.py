"""Finds trainable weights that reach no output."""

from __future__ import annotations

from collections.abc import Iterator

from modelviz.graphlib.analysis.training.steps import Steps
from modelviz.graphlib.analysis.training.warning import Found
from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.ir.report import NodeReport


def dead_branches(steps: Steps) -> Iterator[Found]:
    """One warning for each branch, at its last layer that has weights. A node that allows `unused` counts as used."""
    model, nodes, alive = steps.model, steps.nodes, set(steps.output_nodes)
    if not alive:
        return
    dead = []
    for id, (node, edges, _) in reversed(list(nodes.items())):
        if id in alive or "unused" in node.allow:
            for edge in edges:
                alive.add(edge.source)
        else:
            dead.append(id)
    if not any(nodes[id].result.params for id in dead):
        return
    dead_ids = set(dead)
    used = {key for id, entry in nodes.items() if id not in dead_ids for key in _weights(entry)}
    end_of: dict[str, str] = {}
    branches: dict[str, list[str]] = {}
    for id in dead:
        end = end_of.setdefault(id, id)
        for edge in nodes[id].edges:
            end_of.setdefault(edge.source, end)
        if set(_weights(nodes[id])) - used:
            branches.setdefault(end, []).append(id)
    for end, layers in branches.items():
        names = listed(dict.fromkeys(nodes[id].node.twin or id for id in layers[::-1]), most=4)
        message = f"the result of {end} reaches no output, so the weights of {names} never train"
        help = (
            "give it to a later layer under inputs, list it under outputs, or remove it"
            if model.dialect.is_native
            else "use the result, or remove the layer"
        )
        yield Found(
            "unused",
            nodes[layers[0]].node,
            message,
            help,
            None,
            nodes[end].node,
            "nothing uses this",
            (layers[-1], end),
        )


def _weights(entry: NodeReport) -> Iterator[object]:
    for param in entry.result.params:
        if param.trainable:
            yield (param.owner or entry.node.id, param.name) if param.key is None else param.key
