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
from modelviz.graphlib.ir.fix import Change, Fix, Insert, Redeclare, Rewire, SetOptions, Wire
from modelviz.graphlib.ir.model import Argument, Model, Node, Ref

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
        proposals = {engine.model.dialect.help_for(fix): fix for fix in remedies.propose(fault)}.values()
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
    engine = Engine(_changed(original, fix.change))
    engine.propagate()
    # It is no cure to make a layer's weights depend on a length.
    freed = {
        (id, "free-weights")
        for id, entry in original.nodes.items()
        if isinstance(entry.result.parameters, int) and free_names(engine.nodes[id])
    }
    return _errors(engine.run.ledger.faults) | freed


def _changed(engine: Engine, change: Change) -> Model:
    """The model after `change`, which reaches every use of the line that it edits."""
    model, ledger = engine.model, engine.run.ledger
    target = ledger.node(change.node)
    line = ledger.written(target)
    nodes: list[Node] = []
    for node in model.nodes:
        is_same_line = (
            target.op.family != "input" and node.op.kind == target.op.kind and ledger.written(node) == line
        )
        nodes += _applied(change, node) if node is target or is_same_line else [node]
    return model._replace(nodes=nodes)


def _applied(change: Change, node: Node) -> list[Node]:
    match change:
        case SetOptions(_, options):
            return [node._replace(op=node.op.with_options(options))]
        case Redeclare(_, template):
            return [node._replace(op=node.op.with_options({"template": template}))]
        case Rewire(_, wires):
            return [node._replace(inputs=tuple(wire and _rewired(node, wire) for wire in wires.values()))]
        case Insert(_, slot, _, op):
            new = Node(f"{node.id}\0fix", op, node.inputs[slot : slot + 1])
            return [new, node._replace(inputs=(*node.inputs[:slot], Ref(new.id), *node.inputs[slot + 1 :]))]


def _rewired(node: Node, wire: Wire) -> Argument:
    given = node.inputs[wire.slot]
    return given._replace(output=wire.output) if wire.output and isinstance(given, Ref) else given
