"""Puts layers that are written out of order after those that feed them, and finds cycles."""

from __future__ import annotations

from collections.abc import Sequence

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.frontends.native.declaration import Layer
from modelviz.graphlib.ir.model import UNRESOLVED, Ref


def in_order(layers: Sequence[Layer]) -> list[Layer]:
    """The layers in the order nearest to the file's. A cycle is reported on its first layer, and cut there."""
    import networkx

    layers = list(layers)
    positions = {layer.name: position for position, layer in enumerate(layers)}
    graph: networkx.DiGraph[int] = networkx.DiGraph()
    graph.add_nodes_from(range(len(layers)))
    for position, layer in enumerate(layers):
        graph.add_edges_from(
            (positions[r.node], position) for r in layer.inputs if isinstance(r, Ref) and r.node in positions
        )
    if not networkx.is_directed_acyclic_graph(graph):
        for knot in list(networkx.strongly_connected_components(graph)):
            backward = sorted(
                (target, source)
                for target in knot
                for source in graph.pred[target]
                if source in knot and source >= target
            )
            if backward:
                first, last = backward[0]
                loop = [
                    layers[position].name for position in (*networkx.shortest_path(graph, first, last), first)
                ]
                layers[first] = _with_cycle(layers[first], loop)
            for target, source in backward:
                graph.remove_edge(source, target)
                inputs = (
                    UNRESOLVED if isinstance(r, Ref) and r.node == layers[source].name else r
                    for r in layers[target].inputs
                )
                layers[target] = layers[target]._replace(inputs=tuple(inputs))
    return [layers[position] for position in networkx.lexicographical_topological_sort(graph)]


def _with_cycle(layer: Layer, loop: Sequence[str]) -> Layer:
    shown = loop if len(loop) <= 8 else (*loop[:4], "...", *loop[-3:])
    at = (layer.locate and layer.locate("inputs")) or layer.location
    help = "a layer can't use its own output; one with no inputs key takes the layer above it"
    problem = Diagnostic(
        "error", "cycle", f"the layers form a cycle: {' -> '.join(shown)}", help=help, location=at
    )
    return layer._replace(problems=[*layer.problems, problem])
