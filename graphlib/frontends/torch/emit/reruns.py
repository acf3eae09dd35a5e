"""Runs the module again with a fix that `analysis/fixes/` proposes, and tells which nodes then no longer fail."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from modelviz.graphlib.base.edits import Edit
from modelviz.graphlib.frontends.torch.emit.edits import edits_for
from modelviz.graphlib.frontends.torch.tensors import leaves
from modelviz.graphlib.frontends.torch.trace.changes import (
    Change,
    Inserting,
    Rebuilding,
    RefusedOption,
    options_of,
)
from modelviz.graphlib.frontends.torch.trace.data import Call, Trace
from modelviz.graphlib.frontends.torch.trace.recorder import Plan
from modelviz.graphlib.frontends.torch.weightless import place_of
from modelviz.graphlib.ir.fix import Cure, Fix, Insert, SetOptions

_MOST_RUNS, _CALLS_IN_ALL_RUNS = 16, 20_000
"""Past either, a fault keeps its general help."""


class Reruns:
    def __init__(self, trace: Trace, run: Callable[[Plan], Trace]) -> None:
        self._trace, self._run = trace, run
        self._calls = {call.id: call for call in trace.calls}
        self._runs_left = min(_CALLS_IN_ALL_RUNS // (trace.work + 1), _MOST_RUNS)

    def cure(self, fix: Fix, id: str) -> Cure | None:
        failed, before = self._calls[id], self._trace.failed
        others = {each.place for each in before} - {failed.place}
        for change, edits in self._changes(fix):
            if self._runs_left <= 0:
                break
            self._runs_left -= 1
            try:
                trace = self._run(Plan(known_errors=others, change=change))
            except RefusedOption:
                break
            if trace.is_whole and all(each.place in others for each in trace.failed):
                sound = {call.id for call in trace.calls if not (call.errors or call.unchecked)}
                return Cure(
                    fix._replace(edits=edits), frozenset({id, *(c.id for c in before if c.id in sound)})
                )
        return None

    def _changes(self, fix: Fix) -> Iterator[tuple[Change, tuple[Edit, ...]]]:
        node = self._calls[fix.change.node]
        if isinstance(fix.change, Insert) and node.failure:
            value, values = node.inputs[fix.change.slot], node.failure.values
            if value in values:
                yield Inserting(node.failure.place, values.index(value), fix.change.op), ()
        elif isinstance(fix.change, SetOptions) and node.is_layer:
            yield from self._rebuildings(node, fix.change)

    def _rebuildings(self, node: Call, change: SetOptions) -> Iterator[tuple[Change, tuple[Edit, ...]]]:
        layer, options = node.modules[0], change.options
        if not set(options) <= set(options_of(layer)) or not all(isinstance(n, int) for n in leaves(options)):
            return
        each = [edits_for(layer, option, value) for option, value in options.items()]
        edits = tuple(edit for some in each for edit in some) if all(each) else ()
        yield Rebuilding([layer], options), edits
        layers = {id(call.modules[0]): call.modules[0] for call in self._trace.calls if call.is_layer}
        twins = [other for other in layers.values() if place_of(other) == place_of(layer)]
        if edits and len(twins) > 1:  # a literal in a block's constructor is in every copy of the block
            yield Rebuilding(twins, options), edits
