"""From a graph of calls to a flat `Model`. A nested model becomes a group for each of its calls."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.base.wording import counted, did_you_mean, quote
from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.frontends.common.ids import Ids
from modelviz.graphlib.frontends.keras.read.call_graph import Call, CallId, Entry, Graph
from modelviz.graphlib.frontends.keras.read.json_values import Link, as_map, leaves
from modelviz.graphlib.frontends.keras.rules.base import DIALECT
from modelviz.graphlib.frontends.keras.translate import bind, recorded
from modelviz.graphlib.frontends.keras.translate.edges import Constant, EachStep, InnerInput, JoinSteps
from modelviz.graphlib.frontends.keras.translate.name_blocks import blocks_of
from modelviz.graphlib.ir.model import UNRESOLVED, Argument, Group, Model, Node, Output, Ref
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import Dim, Tensor

_AXES = {2: ("length",), 3: ("length", "features"), 4: ("height", "width", "channels")}
_AXES[5] = ("depth", *_AXES[4])


class _Scope(NamedTuple):
    """One call of a model."""

    graph: Graph
    prefix: str
    group: str | None
    trainable: bool
    identity: Hashable
    """The same for each call of one model."""
    given: Mapping[str, Argument] | None
    """What arrives at each input layer. None for the outermost model."""
    made: dict[CallId, str | list[Ref]]
    """The node of each call so far, or a nested model's outputs."""


def flatten(graph: Graph, path: str | None) -> Model:
    flattener = _Flattener(path, "first" if _has_channels_first(graph) else None)
    refs = flattener.add_model(_Scope(graph, "", None, graph.trainable, (), None, {}), {})
    names: Sequence[str | None] = graph.output_names or [None] * len(refs)
    return Model(
        PurePath(path).stem if path else graph.name,
        flattener.nodes,
        [Output(ref, name) for ref, name in zip(refs, names)],
        flattener.groups,
        diagnostics=flattener.diagnostics,
        path=path,
        dialect=DIALECT,
        channels=flattener.channels,
    )


def _has_channels_first(graph: Graph) -> bool:
    return any(call.entry.config.get("data_format") == "channels_first" for call in graph.calls)


class _Flattener:
    def __init__(self, path: str | None, channels: str | None) -> None:
        self.location = Location(path) if path else None
        self.channels = channels
        self.nodes: list[Node] = []
        self.groups: dict[str, Group] = {}
        self.diagnostics: list[Diagnostic] = []
        self._ids = Ids()
        self._owners: dict[Hashable, str] = {}
        self._size_names: set[str] = set()
        self._reported: set[Hashable] = set()

    def add_model(self, scope: _Scope, returned: Mapping[int, Tensor]) -> list[Ref]:
        graph = scope.graph
        records = recorded.Records(graph, returned)
        for call, blocks in zip(graph.calls, blocks_of(graph.calls)):
            group, name = (
                scope.group,
                f"{call.entry.name}#{call.number + 1}" if call.number else call.entry.name,
            )
            for block in blocks:
                kind = re.sub(r"[_#]?\d.*", "", block.removeprefix(self._name_of(group)).strip("_/"))
                group = self._group(f"{scope.prefix}{block}_*", block, kind or "block", group)
            id = self._unused(scope.prefix + name)
            made: str | list[Ref] = id
            if call.entry.kind == "InputLayer":
                self._add_input(scope, call.entry, id, group)
            elif call.entry.inner:
                made = self._add_nested(scope, call, call.entry.inner, id, group, records)
            else:
                self._add_layer(scope, call, id, group, records)
            scope.made[call.entry.name, call.number] = made
        return [self._ref(scope, link, None) for link in graph.outputs]

    def _name_of(self, group: str | None) -> str:
        return self.groups[group].name if group else ""

    def _unused(self, id: str) -> str:
        """Names may hold a slash in Keras 2, and so could clash with a path."""
        return self._ids.fresh(id, lambda clashes: "'" * clashes)

    def _group(self, id: str, name: str, kind: str, parent: str | None) -> str:
        self.groups.setdefault(id, Group(id, name, kind, parent, location=self.location))
        return id

    def _add(self, id: str, op: Op, inputs: Sequence[Argument], group: str | None, **more: Any) -> Ref:
        self.nodes.append(Node(id, op, tuple(inputs), group, location=self.location, **more))
        return Ref(id)

    def _error(
        self, scope: _Scope, code: str, message: str, node: str | None, help: str | None = None
    ) -> None:
        """Report a fault in the config once, however often its model is called."""
        key = scope.identity, (node or "").removeprefix(scope.prefix).partition("#")[0], message
        if key not in self._reported:
            self._reported.add(key)
            self.diagnostics.append(Diagnostic("error", code, message, node, help, self.location))

    def _ref(self, scope: _Scope, link: Link, user: str | None) -> Ref:
        made = scope.made.get(scope.graph.target(link))
        if isinstance(made, str):
            return Ref(made, link.output)
        if made and link.output < len(made):
            return made[link.output]
        calls = scope.graph.numbers
        code, help = "unknown-reference", None
        if made is not None:
            message = f"{link.layer} has no output {link.output}"
        elif link.layer not in calls:
            message = f"there is no layer named {quote(link.layer)}"
            help = did_you_mean(link.layer, calls) if len(self.diagnostics) < 20 else None
        elif 0 <= scope.graph.target(link)[1] < calls[link.layer]:
            code, message = "cycle", f"its input comes from {link.layer}, which needs this layer's output"
        else:
            message = (
                f"{link.layer} is called {counted(calls[link.layer], 'time')}, so it has no call {link.call}"
            )
        self._error(scope, code, message, user, help)
        return UNRESOLVED

    def _argument(self, scope: _Scope, value: object, user: str, group: str | None) -> Argument:
        if isinstance(value, Link):
            return self._ref(scope, value, user)
        if isinstance(value, Tensor):
            id = self._unused(f"{user}.constant{len(self.nodes)}")
            return self._add(id, Constant(value), (), group, plumbing=True)
        return value if value is None or isinstance(value, int | float) else UNRESOLVED

    def _add_input(self, scope: _Scope, entry: Entry, id: str, group: str | None) -> None:
        shape, declared = entry.saved_shape, entry.declared
        if shape is not None and declared.rank is None:
            message = f"an input's shape must list at most {limits.RANK} sizes or None, got {quote(shape)}"
            self._error(scope, "bad-template", message, id)
        if scope.given is None:
            declared = self._with_names(declared, entry.name, len(scope.graph.inputs) > 1)
            self._add(id, Source(declared._replace(optional=entry.config.get("optional") is True)), (), group)
        else:
            op, given = (
                InnerInput(declared, scope.graph.kind == "Functional"),
                scope.given.get(entry.name, UNRESOLVED),
            )
            self._add(id, op, [given], group, plumbing=len(scope.graph.inputs) == 1)

    def _with_names(self, declared: Tensor, input: str, several: bool) -> Tensor:
        """A name for each None, so that a report can say what depends on it."""
        if not declared.rank:
            return declared
        words = _AXES.get(declared.rank) or tuple(f"size{axis}" for axis in range(1, declared.rank))
        if self.channels == "first":
            words = (*words[-1:], *words[:-1])
        owner = re.sub(r"\W|^(?=\d)", "_", input[:40], flags=re.ASCII) + "_" if several else ""
        dims = []
        for axis, dim in enumerate(declared.dims):
            name = owner + words[axis - 1] if axis else "batch"
            if axis and name in self._size_names:
                name += f"_{len(self.nodes)}"
            self._size_names.add(name)
            dims.append(Dim(sizes.symbol(name)) if dim.size is UNKNOWN else dim)
        return declared._replace(dims=tuple(dims))

    def _identity(self, scope: _Scope, entry: Entry) -> Hashable:
        shared = entry.saved.get("shared_object_id")
        return shared if isinstance(shared, int) else (scope.identity, entry.name)

    def _add_nested(
        self, scope: _Scope, call: Call, inner: Graph, id: str, group: str | None, records: recorded.Records
    ) -> str | list[Ref]:
        passed = call.args[0] if call.args else call.kwargs.get("inputs")
        names = [link.layer for link in inner.inputs]
        by_name = isinstance(passed, dict) and passed.keys() >= set(names) and not inner.keyed_inputs
        values = [as_map(passed)[name] for name in names] if by_name else list(leaves(passed))
        if len(values) != len(names):
            message = f"{id} takes {counted(len(names), 'input')}, got {len(values)}"
            self._error(scope, "input-count", message, f"{id}/{names[0]}" if names else None)
            values = []
        arguments = [
            self._argument(scope, value, f"{id}/{name}", group) for name, value in zip(names, values)
        ]
        stepwise, whole, inner_id = call.entry.kind == "TimeDistributed", arguments[:1], id
        if stepwise:
            inner_id = self._unused(f"{id}/{inner.name or 'layer'}")
            arguments = [
                self._add(self._unused(f"{id}/step"), EachStep(), [each], group, plumbing=True)
                for each in arguments
            ]
        self._group(inner_id, inner_id.removeprefix(scope.prefix), inner.kind, group)
        trainable = scope.trainable and inner.trainable and call.entry.trainable
        identity, given = self._identity(scope, call.entry), dict(zip(names, arguments))
        inside = _Scope(inner, f"{inner_id}/", inner_id, trainable, identity, given, {})
        outputs = self.add_model(inside, {} if stepwise else records.of(call))
        if stepwise:
            self._add(id, JoinSteps(), [*(whole or [UNRESOLVED]), *(outputs or [UNRESOLVED])], group)
        return id if stepwise else outputs

    def _add_layer(
        self, scope: _Scope, call: Call, id: str, group: str | None, records: recorded.Records
    ) -> None:
        op: Op
        has_error = False
        try:
            op, values = bind.bind(call)
        except bind.NoRule as lack:
            op, values = records.stand_in(call, str(lack)), call.links
        except BadValue as bad:
            self._error(scope, bad.code or "bad-option", bad.message, id, bad.help)
            op, values, has_error = recorded.Opaque().presented_as(call.entry.kind), call.links, True
        inputs = [self._argument(scope, value, id, group) for value in values]
        owner = self._owners.setdefault(self._identity(scope, call.entry), id)
        trainable = scope.trainable and call.entry.trainable
        self._add(
            id,
            op,
            inputs,
            group,
            shares=None if owner == id else owner,
            trainable=trainable,
            has_error=has_error,
        )
