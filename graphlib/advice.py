"""Finds a change that cures each error, and proves it by inferring again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from modelviz.graphlib.engine import Engine
from modelviz.graphlib.faults import Fault, Fix
from modelviz.graphlib.model import Model, Node, Ref
from modelviz.graphlib.remedies import Remedies

_TRIALS_FOR_EACH_FAULT = 16
_NODES_INFERRED = 12_000
"""The most work that all trials may take together. Past it, a fault keeps its general help."""


def advise(engine: Engine, faults: Sequence[Fault]) -> list[Fault]:
    remedies = Remedies(engine)
    before = _errors(faults)
    trials = max(_NODES_INFERRED // len(engine.nodes), 1)
    advised = []
    for fault in faults:
        if fault.diagnostic.severity == "error" and trials:
            others = before - _errors([fault])
            for fix in islice(_distinct(remedies.propose(fault)), min(trials, _TRIALS_FOR_EACH_FAULT)):
                trials -= 1
                if _errors_with(engine.model, fix) <= others:
                    fault = remedies.adopt(fault, fix)
                    break
        advised.append(fault)
    return advised


def _distinct(fixes: Iterator[Fix]) -> Iterator[Fix]:
    return iter({fix.text: fix for fix in fixes}.values())


def _errors(faults: Sequence[Fault]) -> set[tuple[str, str]]:
    return {
        (fault.node.id, fault.diagnostic.code) for fault in faults if fault.diagnostic.severity == "error"
    }


def _errors_with(model: Model, fix: Fix) -> set[tuple[str, str]]:
    engine = Engine(_changed(model, fix))
    engine.propagate()
    return _errors(engine.run.ledger.faults)


def _changed(model: Model, fix: Fix) -> Model:
    """`model` with `fix` applied to every node that the same declaration gave."""
    if fix.node is None:
        return model._replace(**fix.options)  # type: ignore[arg-type]
    target = next(node for node in model.nodes if node.id == fix.node)
    nodes: list[Node] = []
    for node in model.nodes:
        if node is target or (node.twin is not None and node.twin == target.twin):
            if fix.insert:
                slot, op = fix.insert
                nodes.append(Node(f"{node.id}\0fix", op, node.inputs[slot : slot + 1]))
                node = node._replace(
                    inputs=(*node.inputs[:slot], Ref(nodes[-1].id), *node.inputs[slot + 1 :])
                )
            else:
                node = node._replace(op=node.op.made_of({**vars(node.op), **fix.options}))
        nodes.append(node)
    return model._replace(nodes=nodes)
