"""Collects a model's nodes: their ids, the tensors' names, and the faults in how the file joins them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from onnx import AttributeProto, ValueInfoProto

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.wording import did_you_mean, quote
from modelviz.graphlib.frontends.common.ids import Ids
from modelviz.graphlib.frontends.onnx.infer.declared_shapes import read_declared
from modelviz.graphlib.frontends.onnx.infer.operator import Imported
from modelviz.graphlib.frontends.onnx.read.nodes import FileNode, attribute_value
from modelviz.graphlib.frontends.onnx.read.protos import SizeNames
from modelviz.graphlib.frontends.onnx.translate.module_scopes import Path
from modelviz.graphlib.ir.model import UNRESOLVED, Node, Ref
from modelviz.graphlib.ir.op import Op

_MOST_SUGGESTIONS = 10
_T = TypeVar("_T")


def _nearest(scopes: ChainMap[str, _T], name: str) -> _T | None:
    """`scopes.get(name)`, which is several times slower."""
    for each in scopes.maps:
        if name in each:
            return each[name]
    return None


class Scope(NamedTuple):
    """What the nodes of a graph or a function can see."""

    values: ChainMap[str, Ref]
    records: ChainMap[str, ValueInfoProto]
    """The declared types, by the names that the report gives."""
    opsets: Mapping[str, int]
    prefix: str = ""
    """Goes before the ids that would not be unique without it."""
    path: Path = ()
    arguments: Mapping[str, AttributeProto] = {}
    """The attributes that a function was called with."""
    renamed: Mapping[str, str] | None = None
    """In a function: the caller's names for its outputs."""

    def record_of(self, name: str) -> ValueInfoProto | None:
        return _nearest(self.records, name)

    def shown(self, name: str) -> str:
        return name if self.renamed is None else self.renamed.get(name) or self.prefix + name


class Site(NamedTuple):
    """A node whose inputs and attributes are resolved."""

    step: FileNode
    scope: Scope
    id: str
    path: Path | None
    inputs: list[Ref | None]
    attributes: dict[str, AttributeProto]

    def values(self) -> dict[str, Any]:
        return {name: attribute_value(attribute) for name, attribute in self.attributes.items()}


class Builder:
    def __init__(self, location: Location | None, overridden: bool) -> None:
        self.location = location
        self.nodes: list[Node] = []
        self.paths: dict[str, Path | None] = {}
        self.diagnostics: list[Diagnostic] = []
        self.sizes = SizeNames()
        self._overridden = overridden
        self._ids = Ids()
        self._missing: set[str] = set()

    def fresh(self, wanted: str) -> str:
        """An id that no node has: `wanted`, or else `wanted#2`."""
        return self._ids.fresh(wanted or "unnamed")

    def add(
        self, id: str, op: Op, inputs: Iterable[Ref | None], path: Path | None, names: Iterable[str] = ()
    ) -> None:
        self.nodes.append(Node(id, op, tuple(inputs), location=self.location, output_names=tuple(names)))
        self.paths[id] = path

    def finish(self, site: Site, cls: type[Imported], inputs: Sequence[Ref | None], **options: Any) -> None:
        """Add the node that gives the outputs of `site`."""
        scope, names = site.scope, site.step.outputs
        if len(names) > limits.OUTPUTS:
            self.error("limit", f"it has {len(names):,} outputs; the limit is {limits.OUTPUTS:,}", site.id)
            scope.values.update(dict.fromkeys(names, UNRESOLVED))
            names = []
        shown = [scope.shown(name) if name else f"{site.id}.{index}" for index, name in enumerate(names)]
        records = map(scope.record_of, shown)
        declared = [record and read_declared(record, self.sizes, self._overridden) for record in records]
        op = cls.made_of(dict(options, outputs=len(names) or 1, declared=declared, attributes=site.values()))
        self.add(site.id, op.presented_as(site.step.op_type), inputs, site.path, shown)
        for index, name in enumerate(names):
            self.define(scope, name, Ref(site.id, index))

    def define(self, scope: Scope, name: str, ref: Ref) -> None:
        earlier = scope.values.maps[0].get(name, UNRESOLVED)
        if name and earlier != UNRESOLVED:
            message = f"the tensor {quote(name)} is already given by {earlier.node}"
            self.error("duplicate-name", message, ref.node, "each tensor of a graph needs a name of its own")
        scope.values[name] = ref if earlier == UNRESOLVED else UNRESOLVED

    def find(self, scope: Scope, name: str, user: str | None) -> Ref:
        if ref := _nearest(scope.values, name):
            return ref
        if name not in self._missing:
            self._missing.add(name)
            hint = did_you_mean(name, scope.values) if len(self._missing) <= _MOST_SUGGESTIONS else None
            self.error(
                "unknown-reference", f"no input, weight or node gives the tensor {quote(name)}", user, hint
            )
        return UNRESOLVED

    def error(self, code: str, message: str, node: str | None, help: str | None = None) -> None:
        self.diagnostics.append(Diagnostic("error", code, message, node, help, self.location))
