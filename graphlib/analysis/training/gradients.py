"""Finds trainable parameters that no gradient can reach."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence

from modelviz.graphlib.analysis.training.warning import PATHS_MARKED, path_between
from modelviz.graphlib.base.diagnostics import Diagnostic, Related
from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.engine.ledger import Fault
from modelviz.graphlib.ir.model import Model, Node
from modelviz.graphlib.ir.report import ModelOutput, NodeReport

# What the backward pass brings to a value is one of these, or else the id of the node that cut it.
_FLOWS, _STOPPED = 2, 1


def _better(a: int | str | None, b: int | str) -> int | str:
    return b if a is None or (isinstance(b, int) and (isinstance(a, str) or b > a)) else a


def find_cuts(
    nodes: Mapping[str, NodeReport],
    outputs: Sequence[ModelOutput],
    failed: Collection[str | None],
    model: Model,
) -> Iterator[Fault]:
    """One `no-gradient` for each layer that keeps the gradient from parameters with no other way to it."""
    if not _may_starve(nodes):
        return
    arriving: dict[str, dict[int, int | str]] = {}
    for output in outputs:
        arriving.setdefault(output.node, {})[output.output] = _FLOWS
    reached: dict[Hashable, int | str] = {}
    holders: dict[Hashable, str] = {}
    for id in reversed(list(nodes)):
        node, edges, result = nodes[id]
        for index, state in arriving.pop(id, {}).items():
            open_slots = result.outputs[index].grad_to
            for edge in edges:
                onward = state
                if _takes_only_a_shape(node):
                    continue
                if open_slots is not None and edge.slot not in open_slots:
                    onward = _STOPPED if node.op.cuts_on_purpose or state == _STOPPED else id
                slots = arriving.setdefault(edge.source, {})
                slots[edge.output] = _better(slots.get(edge.output), onward)
            for param in result.params:
                if param.trainable:
                    key = (id, param.name) if param.key is None else param.key
                    reached[key] = _better(reached.get(key), state)
                    holders[key] = param.owner or id
    starved: dict[str, dict[str, None]] = {}
    for key, state in reversed(reached.items()):
        if isinstance(state, str):
            starved.setdefault(state, {})[holders[key]] = None
    for id, layers in starved.items():
        node = nodes[id].node
        if id not in failed and "no-gradient" not in node.allow and not node.has_error:
            path = path_between(next(iter(layers)), id, nodes) if len(starved) <= PATHS_MARKED else ()
            made = [nodes[layer].node.made_at for layer in list(layers)[:1] if layer in nodes]
            places = [*(Related(at, "these never train") for at in made if at), *node.op.places()]
            yield Fault(
                _warning(nodes[id], list(layers), model).with_details(dict.fromkeys(places), path), node
            )


def _takes_only_a_shape(node: Node) -> bool:
    """As `zeros_like(x)` does, which therefore says nothing of whether `x` is meant to train."""
    return node.op.cuts_on_purpose and (node.op.kind.endswith("_like") or node.op.kind.startswith("new"))


def _may_starve(nodes: Mapping[str, NodeReport]) -> bool:
    """Whether any parameters come before an input that gets no gradient, though nobody meant that."""
    waiting = [
        edge.source
        for node, edges, result in nodes.values()
        for output in result.outputs
        if output.grad_to is not None and not node.op.cuts_on_purpose
        for edge in edges
        if edge.slot not in output.grad_to
    ]
    seen = set(waiting)
    for id in waiting:
        if nodes[id].result.params:
            return True
        waiting += (fresh := {edge.source for edge in nodes[id].edges} - seen)
        seen |= fresh
    return False


def _warning(entry: NodeReport, layers: Sequence[str], model: Model) -> Diagnostic:
    node, result = entry.node, entry.result
    cut = [port for port, output in zip(result.ports, result.outputs) if output.grad_to == ()]
    kept = [port for port, output in zip(result.ports, result.outputs) if output.grad_to != ()]
    what = f"the {listed(cut)} of {node.op.kind}" if cut else node.op.kind
    message = (
        f"no gradient flows back through {what}, so the parameters of {listed(layers, most=4)} can't train"
    )
    owner = f"{node.id}." if model.dialect.is_native else "its "
    instead = f"use {owner}{kept[0]}, or " if cut and kept else ""
    change = (
        node.op.keeps_gradient
        or f"{instead}compute the loss from a value before {node.id} and make that an output"
    )
    help = f"{change}; if the cut is meant, mark it with {model.dialect.stop_gradient}"
    return Diagnostic("warning", "no-gradient", message, node.id, help, node.location)
