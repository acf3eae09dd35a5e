"""Puts layers that are written out of order after those that feed them, and finds cycles."""

from __future__ import annotations

from collections.abc import Sequence

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.frontends.common import order
from modelviz.graphlib.frontends.native.declaration import Layer
from modelviz.graphlib.ir.model import UNRESOLVED, Ref


def in_order(layers: Sequence[Layer]) -> list[Layer]:
    """The layers, each after those that feed it. A cycle is reported on its first layer, and cut there."""
    layers = list(layers)
    needs = _needs(layers)
    for cycle in order.cycles_in(needs, order.in_order(needs)):
        layers[cycle[0]] = _with_cycle(
            layers[cycle[0]], [layers[at].name for at in _shortest_loop(needs, cycle)]
        )
        later = {layers[at].name for at in cycle}
        for at in cycle:
            inputs = (UNRESOLVED if isinstance(r, Ref) and r.node in later else r for r in layers[at].inputs)
            layers[at] = layers[at]._replace(inputs=tuple(inputs))
            later.discard(layers[at].name)
    return [layers[at] for at in order.in_order(_needs(layers))]


def _needs(layers: Sequence[Layer]) -> order.Needs:
    positions = {layer.name: position for position, layer in enumerate(layers)}
    refs = ([r.node for r in layer.inputs if isinstance(r, Ref)] for layer in layers)
    return [sorted(positions[name] for name in names if name in positions) for names in refs]


def _shortest_loop(needs: order.Needs, cycle: Sequence[int]) -> list[int]:
    """A way from the cycle's first layer back to it."""
    import networkx

    graph = networkx.DiGraph((source, at) for at in cycle for source in needs[at])
    last = min(set(needs[cycle[0]]) & set(cycle))
    return [*networkx.shortest_path(graph, cycle[0], last), cycle[0]]


def _with_cycle(layer: Layer, loop: Sequence[str]) -> Layer:
    shown = loop if len(loop) <= 8 else (*loop[:4], "...", *loop[-3:])
    at = (layer.locate and layer.locate("inputs")) or layer.location
    help = "a layer can't use its own output; one with no inputs key takes the layer above it"
    problem = Diagnostic(
        "error", "cycle", f"the layers form a cycle: {' -> '.join(shown)}", help=help, location=at
    )
    return layer._replace(problems=[*layer.problems, problem])
