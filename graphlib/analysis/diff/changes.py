"""What changed from one model to another, layer by layer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from modelviz.graphlib.analysis.diff.matching import match
from modelviz.graphlib.analysis.diff.outline import Numbers, Outline, Part, describe
from modelviz.graphlib.base.gc_pause import collector_paused
from modelviz.graphlib.ir.model import Ref
from modelviz.graphlib.ir.op import Op, spell_option
from modelviz.graphlib.ir.report import Edge, NodeReport, Report

Status: TypeAlias = Literal["added", "removed", "changed"]

_Source: TypeAlias = tuple[Part, int]
_MOST_SOURCES = 16


class Edit(NamedTuple):
    """An option, the op, the name or the inputs of a layer, or a setting of the model."""

    what: str
    before: str
    after: str


class Change(NamedTuple):
    """One layer, or one group that is renamed. With no `edits`, a changed layer only follows its input."""

    old: Part | None
    new: Part | None
    edits: tuple[Edit, ...] = ()

    @property
    def status(self) -> Status:
        return "added" if self.old is None else "removed" if self.new is None else "changed"


class Diff(NamedTuple):
    old: Outline
    new: Outline
    changes: Sequence[Change]
    """In the order of the new model, with each removed layer after the one that it followed."""
    edits: Sequence[Edit]
    """Of the model as a whole."""


def compare(old_report: Report, new_report: Report) -> Diff:
    with collector_paused():
        numbers = Numbers()
        old, new = Outline(old_report, numbers), Outline(new_report, numbers)
        match(old, new)
        comparison = _Comparison(old, new)
        return Diff(old, new, list(comparison.changes()), list(comparison.model_edits()))


def templates(entry: NodeReport) -> str:
    return ", ".join(map(str, entry.result.outputs))


class _Comparison:
    def __init__(self, old: Outline, new: Outline) -> None:
        self.old, self.new = old, new
        self._behind: dict[Part, tuple[_Source, ...]] = {}
        """For an added or removed layer: the outputs of lasting layers that reach it."""
        for side in old, new:
            for layer in side.layers.values():
                if layer.entry and not layer.twin:
                    reaching = (each for edge in layer.entry.edges for each in self._sources(side, edge))
                    self._behind[layer] = tuple(dict.fromkeys(reaching))[:_MOST_SOURCES]

    def changes(self) -> Iterator[Change]:
        removed_after: dict[Part | None, list[Change]] = {}
        latest = None
        for layer in self.old.layers.values():
            if layer.twin:
                latest = layer.twin
            else:
                removed_after.setdefault(latest, []).append(Change(layer, None))
        yield from removed_after.get(None, ())
        seen: set[Part] = set()
        for layer in self.new.layers.values():
            group = layer.parent
            while group and group not in seen:
                seen.add(group)
                if group.twin and (renaming := tuple(_renaming(group.twin, group))):
                    yield Change(group.twin, group, renaming)
                group = group.parent
            if layer.twin is None:
                yield Change(None, layer)
            elif change := self._change(layer.twin, layer):
                yield change
            yield from removed_after.get(layer, ())

    def model_edits(self) -> Iterator[Edit]:
        a, b = self.old.report, self.new.report
        for key, before, after in (
            ("framework", a.model.dialect.policy.name, b.model.dialect.policy.name),
            ("channels", a.model.channels, b.model.channels),
            ("param_dtype", a.model.param_dtype, b.model.param_dtype),
        ):
            if before != after:
                yield Edit(key, before or "default", after or "default")
        ends = [[Edge(output.node, output.output, 0) for output in report.outputs] for report in (a, b)]
        names = [[output.name for output in report.model.outputs] for report in (a, b)]
        if not self._same_sources(*ends) or (a.model.dialect.is_native and names[0] != names[1]):
            yield Edit(
                "outputs", *(spell_option([each.name for each in report.outputs]) for report in (a, b))
            )

    def _change(self, old: Part, new: Part) -> Change | None:
        a, b = old.entry, new.entry
        assert a and b
        edits = [*_renaming(old, new), *self._op_edits(a.node.op, b.node.op)]
        if _constants(a) != _constants(b) or not self._same_sources(a.edges, b.edges):
            edits.append(Edit("inputs", _inputs(self.old.report, a), _inputs(self.new.report, b)))
        if a.node.trainable != b.node.trainable and (a.result.params or b.result.params):
            edits.append(Edit("trainable", spell_option(a.node.trainable), spell_option(b.node.trainable)))
        lenders = self.old.layers.get(a.node.shares or ""), self.new.layers.get(b.node.shares or "")
        if (lenders[0] and (lenders[0].twin or lenders[0])) is not lenders[1]:
            edits.append(Edit("shares", a.node.shares or "nothing", b.node.shares or "nothing"))
        if edits or _arrays(a) != _arrays(b) or templates(a) != templates(b):
            return Change(old, new, tuple(edits))
        return None

    def _op_edits(self, a: Op, b: Op) -> Iterator[Edit]:
        before, after = self.old.options(a), self.new.options(b)
        if a.kind != b.kind:
            yield Edit("op", f"{a.kind} {describe(a)}".strip(), f"{b.kind} {describe(b)}".strip())
        elif before != after:
            for key in {**before, **after}:
                if before.get(key) != after.get(key):
                    yield Edit(key, before.get(key) or _default(a, key), after.get(key) or _default(b, key))

    def _same_sources(self, olds: Sequence[Edge], news: Sequence[Edge]) -> bool:
        """Whether each input is what it was, apart from layers that were inserted or removed on the way."""
        if [edge.slot for edge in olds] != [edge.slot for edge in news]:
            return False
        pairs = ((self._sources(self.old, a), self._sources(self.new, b)) for a, b in zip(olds, news))
        return all(a == b or not set(a).isdisjoint(b) for a, b in pairs)

    def _sources(self, side: Outline, edge: Edge) -> tuple[_Source, ...]:
        layer = side.layers[edge.source]
        if layer.twin is None:
            return self._behind[layer]
        return ((layer if side is self.old else layer.twin, edge.output),)


def _renaming(old: Part, new: Part) -> Iterator[Edit]:
    outer = [part.parent if part.parent and part.is_copy else part for part in (old, new)]
    if old.is_copy and new.is_copy and outer[0].twin is outer[1]:
        return
    a, b = outer
    if a.parent and a.parent.twin is not b.parent:
        yield Edit("name", old.id, new.id)
    elif a.name != b.name and not (a.automatic and b.automatic):
        yield Edit("name", a.name, b.name)


def _default(op: Op, key: str) -> str:
    value = op.defaults().get(key)
    return spell_option(value) if isinstance(value, int | float | str | tuple) else "default"


def _constants(entry: NodeReport) -> list[object]:
    return [argument for argument in entry.node.inputs if not isinstance(argument, Ref | None)]


def _arrays(entry: NodeReport) -> object:
    return entry.result.parameters, [(str(param.shape), param.dtype) for param in entry.result.params]


def _inputs(report: Report, entry: NodeReport) -> str:
    given: dict[int, object] = {
        slot: each for slot, each in enumerate(entry.node.inputs) if not isinstance(each, Ref)
    }
    given |= {edge.slot: report.nodes[edge.source].output_name(edge.output) for edge in entry.edges}
    return spell_option([given[slot] for slot in sorted(given)])
