"""Finds a change that cures each error, and proves it by inferring again.

The same proof settles which errors are independent: those that one change cures are one fault.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from modelviz.graphlib.analysis.fixes.propose import Remedies
from modelviz.graphlib.analysis.free_weights import free_names
from modelviz.graphlib.engine.ledger import Fault, reaching
from modelviz.graphlib.engine.propagate import Engine
from modelviz.graphlib.ir.fix import Fix
from modelviz.graphlib.ir.model import Model, Node, Ref

_TRIALS_FOR_EACH_FAULT = 16
_NODES_INFERRED = 12_000
"""The most work that all trials may take together. Past it, a fault keeps its general help."""

_Error: TypeAlias = tuple[str, str]


def advise(engine: Engine, faults: Sequence[Fault]) -> list[Fault]:
    remedies = Remedies(engine)
    present = _errors(faults)
    trials = max(_NODES_INFERRED // len(engine.nodes), 1)
    cures: list[tuple[set[_Error], int, Fix]] = []
    for index, fault in enumerate(faults):
        if fault.diagnostic.severity != "error" or not trials:
            continue
        proposals = {fix.text: fix for fix in remedies.propose(fault)}.values()
        patience = _TRIALS_FOR_EACH_FAULT
        for fix in proposals:
            trials, patience = trials - 1, patience - 1
            left = _errors_with(engine, fix)
            if left <= present - {_key(fault)}:
                cures.append((present - left, index, fix))
                patience = min(patience, 2) if left else 0  # the next may cure the other errors too
            if not patience or not trials:
                break
    advised: dict[int, Fault] = dict(enumerate(faults))
    settled: set[_Error] = set()
    for cured, index, fix in sorted(cures, key=lambda cure: -len(cure[0])):
        if _key(faults[index]) not in settled:
            same = [i for i, fault in advised.items() if _key(fault) in cured - settled]
            others = [advised.pop(i).node.id for i in same if _key(faults[i]) != _key(faults[index])]
            advised[index] = reaching(remedies.adopt(faults[index], fix), others)
            settled |= cured
    return [
        fault if fault.diagnostic.help else remedies.with_general_help(fault) for fault in advised.values()
    ]


def _key(fault: Fault) -> _Error:
    return fault.node.id, fault.diagnostic.code


def _errors(faults: Iterable[Fault]) -> set[_Error]:
    return {_key(fault) for fault in faults if fault.diagnostic.severity == "error"}


def _errors_with(original: Engine, fix: Fix) -> set[_Error]:
    engine = Engine(_changed(original, fix))
    engine.propagate()
    # It is no cure to make a layer's weights depend on a length.
    freed = {
        (id, "free-weights")
        for id, entry in original.nodes.items()
        if isinstance(entry.result.parameters, int) and free_names(engine.nodes[id])
    }
    return _errors(engine.run.ledger.faults) | freed


def _changed(engine: Engine, fix: Fix) -> Model:
    """The model after `fix`, which reaches every use of the line that it edits."""
    model, ledger = engine.model, engine.run.ledger
    target = ledger.node(fix.node)
    line = ledger.written(target)
    nodes: list[Node] = []
    for node in model.nodes:
        if node is target or (
            target.op.family != "input" and node.op.kind == target.op.kind and ledger.written(node) == line
        ):
            node = node._replace(op=node.op.made_of({**vars(node.op), **fix.options}))
            if fix.rewire:
                node = node._replace(inputs=fix.rewire(node.inputs))
            if fix.insert:
                slot, op = fix.insert
                nodes.append(Node(f"{node.id}\0fix", op, node.inputs[slot : slot + 1]))
                node = node._replace(
                    inputs=(*node.inputs[:slot], Ref(nodes[-1].id), *node.inputs[slot + 1 :])
                )
        nodes.append(node)
    return model._replace(nodes=nodes)
