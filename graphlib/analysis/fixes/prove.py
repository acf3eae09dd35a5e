"""Finds a change that cures each error, and proves it by inferring again.

The same proof settles which errors are independent: those that one change cures are one fault.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeAlias

from modelviz.graphlib.analysis.fixes.hints import with_general_help
from modelviz.graphlib.analysis.fixes.propose import Remedies
from modelviz.graphlib.analysis.free_weights import free_names
from modelviz.graphlib.engine.ledger import Fault, reaching
from modelviz.graphlib.engine.propagate import Engine
from modelviz.graphlib.ir.fix import Change, Cure, Fix, Insert, Redeclare, Rewire, SetOptions, Wire
from modelviz.graphlib.ir.model import Argument, Model, Node, Ref

_TRIALS_FOR_EACH_FAULT = 16
_CHANGES_FOLLOWED_UP = 3
_NODES_INFERRED = 12_000
"""The most work that all trials may take together. Past it, a fault keeps its general help."""

_FEW_ERRORS = 100
"""A model that is too large for any trial still gets one, if that could help with a fair share of its errors."""

_Error: TypeAlias = tuple[str, str]

Rerun: TypeAlias = Callable[[Fix, str], Cure | None]
"""Runs a model's code with a fix for the given node. None if that node still fails, or another begins to."""


def advise_by_running(model: Model, rerun: Rerun) -> list[Fault]:
    """The faults of a model that is code, with their cures and help. Inferring again would only repeat its trace."""
    engine = Engine(model)
    engine.propagate()
    faults, cured = engine.run.ledger.faults, set[str]()
    for index, fault in enumerate(faults):
        if fault.diagnostic.severity == "error" and fault.node.id not in cured:
            tried = (rerun(fix, fault.node.id) for fix in _proposals(engine, fault))
            if cure := next(filter(None, tried), None):
                faults[index] = fault._replace(cure=cure)
                cured |= cure.nodes
    return advise(engine, faults)


def _proposals(engine: Engine, fault: Fault) -> Iterable[Fix]:
    return {engine.model.dialect.help_for(fix): fix for fix in Remedies(engine).propose(fault)}.values()


def advise(engine: Engine, faults: Sequence[Fault]) -> list[Fault]:
    remedies, search = Remedies(engine), _Search(engine, _errors(faults))
    cures = [
        (cured, index, fix)
        for index, fault in enumerate(faults)
        if fault.diagnostic.severity == "error"
        for cured, fix in search.cures(fault)
    ]
    advised: dict[int, Fault] = dict(enumerate(faults))
    settled: set[_Error] = set()
    for cured, index, fix in sorted(cures, key=lambda cure: -len(cure[0])):
        if _key(faults[index]) not in settled:
            same = [i for i, fault in advised.items() if _key(fault) in cured - settled]
            others = [advised.pop(i).node.id for i in same if _key(faults[i]) != _key(faults[index])]
            advised[index] = reaching(remedies.adopt(faults[index], fix), others)
            settled |= cured
    return [
        fault if fault.diagnostic.help else with_general_help(engine, fault) for fault in advised.values()
    ]


def _key(fault: Fault) -> _Error:
    return fault.node.id, fault.diagnostic.code


def _errors(faults: Iterable[Fault]) -> set[_Error]:
    return {_key(fault) for fault in faults if fault.diagnostic.severity == "error"}


class _Search:
    def __init__(self, engine: Engine, present: set[_Error]) -> None:
        self._engine, self._present = engine, present
        self._trials = max(_NODES_INFERRED // len(engine.nodes), int(len(present) <= _FEW_ERRORS))

    def cures(self, fault: Fault) -> Iterator[tuple[set[_Error], Fix]]:
        """The changes that cure `fault`, each with all the errors that it cures."""
        if fault.cure:
            yield {error for error in self._present if error[0] in fault.cure.nodes}, fault.cure.fix
        if self._engine.model.dialect.calls:
            return
        present, patience, is_cured = self._present, _TRIALS_FOR_EACH_FAULT, False
        partly: list[tuple[Fix, Engine]] = []
        for fix, after in self._tried(self._engine, fault):
            patience -= 1
            left = self._errors_in(after)
            if left <= present - {_key(fault)}:
                is_cured = True
                yield present - left, fix
                patience = min(patience, 2) if left else 0  # the next may cure the other errors too
            elif len(partly) < _CHANGES_FOLLOWED_UP and self._only_uncovers(fault, fix, after):
                partly.append((fix, after))
            if not patience:
                break
        for fix, after in () if is_cured else partly:
            if self._leaves_a_curable_layer(fault, after):
                yield {_key(fault)}, fix
                break

    def _tried(self, engine: Engine, fault: Fault) -> Iterator[tuple[Fix, Engine]]:
        for fix in _proposals(engine, fault) if self._trials else ():
            if not self._trials:
                break
            self._trials -= 1
            after = Engine(_changed(engine, fix.change))
            after.propagate()
            yield fix, after

    def _errors_in(self, after: Engine) -> set[_Error]:
        # It is no cure to make a layer's weights depend on a length.
        freed = {
            (id, "free-weights")
            for id, entry in self._engine.nodes.items()
            if isinstance(entry.result.parameters, int) and free_names(after.nodes[id])
        }
        return _errors(after.run.ledger.faults) | freed

    def _only_uncovers(self, fault: Fault, fix: Fix, after: Engine) -> bool:
        """Whether `fault` is gone, and the errors in its place are a second fault that it had hidden."""
        fresh = self._errors_in(after) - (self._present - {_key(fault)})
        found = [each for each in after.run.ledger.faults if _key(each) in fresh]
        return fresh == _errors(found) and all(
            _evidence(each) != _evidence(fault)
            and fix.change.node not in _suspects(each)
            and (each.node.id == fault.node.id or self._was_in_doubt(each.node.id))
            for each in found
        )

    def _was_in_doubt(self, id: str) -> bool:
        nodes = self._engine.nodes
        arrived = (
            [nodes[edge.source].result.outputs[edge.output] for edge in nodes[id].edges]
            if id in nodes
            else []
        )
        return any(x.dtype is None or x.rank is None or any(dim.doubtful for dim in x.dims) for x in arrived)

    def _leaves_a_curable_layer(self, fault: Fault, after: Engine) -> bool:
        """A second fault on the very same layer may be the first in another guise, unless it has a cure of its own."""
        again = [f for f in after.run.ledger.faults if f.node.id == fault.node.id and _key(f) in _errors([f])]
        if not again:
            return True
        allowed = self._errors_in(after) - _errors(again)
        trials = islice(self._tried(after, again[0]), _TRIALS_FOR_EACH_FAULT)
        return any(self._errors_in(last) <= allowed for _, last in trials)


def _evidence(fault: Fault) -> object:
    return _key(fault), [(dim.size, dim.origin) for dim in fault.dims]


def _suspects(fault: Fault) -> set[str | None]:
    """The nodes that made what `fault` complains of."""
    made = fault.dtype_of and fault.dtype_of.dtype_origin, fault.rank_of and fault.rank_of.rank_origin
    return {*(dim.origin for dim in fault.dims), *(each or None for each in made)}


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
