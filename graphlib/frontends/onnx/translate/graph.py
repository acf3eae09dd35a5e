"""From a `ModelProto` to a flat `Model`. Functions and the bodies of control flow are inlined."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, OperatorSetIdProto, ValueInfoProto

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.errors import BadValue, Malformed
from modelviz.graphlib.base.gc_pause import collector_paused
from modelviz.graphlib.base.wording import counted, listed
from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.frontends.common.request import Request, with_inputs
from modelviz.graphlib.frontends.onnx.infer import control_flow
from modelviz.graphlib.frontends.onnx.infer.operator import DIALECT, Operator, Stored
from modelviz.graphlib.frontends.onnx.infer.schemas import NEWEST, signature_of
from modelviz.graphlib.frontends.onnx.read.nodes import (
    FileNode,
    domain_of,
    in_order,
    read_steps,
    require_within_limits,
)
from modelviz.graphlib.frontends.onnx.read.protos import stored_tensor, template_of
from modelviz.graphlib.frontends.onnx.translate import module_scopes
from modelviz.graphlib.frontends.onnx.translate.builder import Builder, Scope, Site
from modelviz.graphlib.frontends.onnx.translate.module_scopes import Module, Path
from modelviz.graphlib.frontends.onnx.translate.roles import assign_roles
from modelviz.graphlib.ir.model import UNRESOLVED, Model, Output, Ref

_LEFT_OUT = Ref("", 1)
"""In a function, an optional input that its caller doesn't give."""


def translate(proto: ModelProto, path: str | None, request: Request) -> Model:
    location = Location(path) if path else None
    if not proto.graph.node and not proto.graph.output:
        what = "only weights" if proto.graph.initializer else "no nodes"
        raise Malformed("bad-file", f"the model's graph has {what}", location, "export the model again")
    if not proto.opset_import and proto.ir_version >= 3:  # it is written last
        message = "the model names no opset, so the file is truncated or was written without one"
        raise Malformed("bad-file", message, location, "export or download it again")
    builder = Builder(location, overridden=bool(request.inputs))
    with collector_paused():
        outputs = _Translator(proto, builder).outputs()
        nodes, groups = module_scopes.grouped(builder.nodes, builder.paths)
        nodes = assign_roles(nodes)
    model = Model(
        PurePath(path).stem if path else str(proto.graph.name),
        nodes,
        outputs,
        groups,
        diagnostics=builder.diagnostics,
        path=path,
        dialect=DIALECT,
    )
    return with_inputs(model, request.inputs)


def _opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(each.domain): max(min(each.version, 2**31 - 1), 0) for each in imports}


def _records(graph: GraphProto) -> dict[str, ValueInfoProto]:
    return {str(record.name): record for record in (*graph.value_info, *graph.output)}


def _inside(site: Site, kind: str, suffix: str = "") -> Path:
    """The group for a function's or a body's nodes."""
    return (*(site.path or ()), Module(site.id.rpartition("/")[2] + suffix, kind, inlined=True))


class _Translator:
    def __init__(self, proto: ModelProto, builder: Builder) -> None:
        self._proto = proto
        self._builder = builder
        self._functions = {(domain_of(f.domain), str(f.name), str(f.overload)): f for f in proto.functions}

    def outputs(self) -> list[Output]:
        """Translate the whole model."""
        graph, builder = self._proto.graph, self._builder
        try:
            require_within_limits(graph.node, self._functions)
        except BadValue as bad:
            raise Malformed(bad.code or "limit", bad.message, builder.location) from None
        scope = Scope(ChainMap(), ChainMap(_records(graph)), _opsets(self._proto.opset_import))
        stored = {each.name for each in (*graph.initializer, *(s.values for s in graph.sparse_initializer))}
        for given in graph.input:
            if given.name not in stored:  # old exporters list the weights as inputs too
                name, template = str(given.name), template_of(given.type, builder.sizes.introduce)
                builder.add(id := builder.fresh(name), Source(template), (), (), [name])
                builder.define(scope, name, Ref(id))
        self._graph(graph, scope)
        names = (str(output.name) for output in graph.output)
        return [Output(builder.find(scope, name, None), name, builder.location) for name in names]

    def _graph(self, graph: GraphProto | FunctionProto, scope: Scope) -> None:
        builder = self._builder
        steps, cycles = in_order(read_steps(graph.node))
        ids = {step.position: self._id_of(step, scope) for step in steps}
        if isinstance(graph, GraphProto):
            dense = {str(each.name): stored_tensor(each) for each in graph.initializer}
            sparse = {str(each.values.name): stored_tensor(each) for each in graph.sparse_initializer}
            for name, template in (dense | sparse).items():
                builder.add(
                    id := builder.fresh(scope.shown(name)), Stored(template), (), None, [scope.shown(name)]
                )
                scope.values[name] = Ref(id)
        for cycle in cycles:
            members = [ids[step.position] for step in cycle]
            builder.error("cycle", f"the graph has a cycle through {listed(members)}", members[0])
            scope.values.update((name, UNRESOLVED) for step in cycle for name in step.outputs)
        for step in steps:
            self._node(self._site(step, scope, ids[step.position]))

    def _id_of(self, step: FileNode, scope: Scope) -> str:
        name = str(step.proto.name)
        if not name or scope.renamed is not None:
            name = scope.prefix + (name or f"{step.op_type}_{step.position}")
        return self._builder.fresh(name)

    def _site(self, step: FileNode, scope: Scope, id: str) -> Site:
        attributes = {}
        for attribute in step.proto.attribute:
            given = scope.arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
            if given is not None:
                attributes[str(attribute.name)] = given
        inputs = [self._builder.find(scope, name, id) if name else None for name in step.inputs]
        inputs = [None if ref is _LEFT_OUT else ref for ref in inputs]
        while inputs and inputs[-1] is None:
            inputs.pop()
        path = module_scopes.within(scope.path, module_scopes.path_of(step.proto))
        return Site(step, scope, id, path, inputs, attributes)

    def _node(self, site: Site) -> None:
        step = site.step
        if self._functions and step.function in self._functions:
            return self._inline(site, self._functions[step.function])
        opset = site.scope.opsets.get(step.domain, NEWEST.get(step.domain, 1))
        signature, fault = signature_of(step.domain, step.op_type, opset), None
        if signature and signature.absent:
            help = "export the model for another opset; was the opset changed without converting the model?"
            self._builder.error(
                "unknown-op", f"{signature.absent}, but the file has opset {opset}", site.id, help
            )
        elif signature and signature.binding:
            fault = next(signature.faults(site.inputs, len(step.outputs), site.attributes), None)
        try:
            if not fault and self._control_flow(site, opset):
                return None
        except BadValue as bad:
            fault = "bad-structure", bad.message, None
        if fault:
            self._builder.error(fault[0], fault[1], site.id, fault[2])
        options = {"key": step.key, "opset": opset, "signature": signature, "protos": site.attributes}
        return self._builder.finish(site, Operator, site.inputs, faulty=bool(fault), **options)

    def _inline(self, site: Site, function: FunctionProto) -> None:
        builder, outer, step = self._builder, site.scope, site.step
        if len(site.inputs) > len(function.input) or len(step.outputs) > len(function.output):
            ports = f"{counted(len(function.input), 'input')} and {counted(len(function.output), 'output')}"
            builder.error("input-count", f"{site.id} calls {step.op_type}, which has only {ports}", None)
        values = dict.fromkeys(map(str, function.input), _LEFT_OUT)
        values.update((str(name), ref) for name, ref in zip(function.input, site.inputs) if ref is not None)
        defaults = {default.name: default for default in function.attribute_proto}
        results = [(str(formal), actual) for formal, actual in zip(function.output, step.outputs) if actual]
        scope = Scope(
            ChainMap({}, values),
            outer.records,
            {**outer.opsets, **_opsets(function.opset_import)},
            f"{site.id}/",
            _inside(site, step.op_type),
            {**defaults, **site.attributes},
            {formal: outer.shown(actual) for formal, actual in results},
        )
        self._graph(function, scope)
        outer.values.update(dict.fromkeys(step.outputs[len(function.output) :], UNRESOLVED))
        for formal, actual in results:
            builder.define(outer, actual, builder.find(scope, formal, None))

    # Control flow

    def _control_flow(self, site: Site, opset: int) -> bool:
        """Translate `site` if it is control flow that can be followed. A fault raises before anything is added."""
        if site.step.key not in ("If", "Loop", "Scan"):
            return False
        written = (each for each in site.step.proto.attribute if not each.ref_attr_name)
        bodies = {each.name: each.g for each in written if each.type == AttributeProto.GRAPH}
        if site.step.key == "If" and bodies.keys() == {"then_branch", "else_branch"}:
            self._if(site, bodies["then_branch"], bodies["else_branch"])
        elif site.step.key == "Loop" and "body" in bodies:
            self._loop(site, bodies["body"])
        elif site.step.key == "Scan" and "body" in bodies and opset >= 9:
            self._scan(site, bodies["body"])
        else:
            return False
        return True

    def _body(self, site: Site, body: GraphProto, name: str, path: Path, start: str) -> list[Ref]:
        """Add the nodes of `body`, whose inputs are the outputs of `start`, and give its outputs."""
        outer = site.scope
        inputs = {str(given.name): Ref(start, index) for index, given in enumerate(body.input)}
        records = outer.records.new_child(_records(body) if outer.renamed is None else {})
        scope = outer._replace(
            values=outer.values.new_child(inputs), records=records, prefix=f"{site.id}/{name}/", path=path
        )
        self._graph(body, scope)
        return [self._builder.find(scope, str(output.name), site.id) for output in body.output]

    def _if(self, site: Site, then: GraphProto, otherwise: GraphProto) -> None:
        for body in then, otherwise:
            _require_ports("each branch", body, 0, len(site.step.outputs))
        if len(then.output) != len(otherwise.output):
            raise BadValue(
                f"one branch gives {counted(len(then.output), 'output')}, the other {len(otherwise.output)}"
            )
        builder, condition, results = self._builder, (site.inputs or [UNRESOLVED])[:1], []
        for name, body in ("then", then), ("else", otherwise):
            id, path = builder.fresh(f"{site.id}/{name}"), _inside(site, name, f" {name}")
            builder.add(id, control_flow.Branch(body is then).presented_as(name), condition, path)
            results += self._body(site, body, name, path, id)
        builder.finish(site, control_flow.If, [*condition, *results])

    def _loop(self, site: Site, body: GraphProto) -> None:
        builder, given = self._builder, [*site.inputs, None, None][: max(len(site.inputs), 2)]
        carried = len(given) - 2
        _require_ports("the body", body, len(given), 1 + max(carried, len(site.step.outputs)))
        id, path = builder.fresh(f"{site.id}/start"), _inside(site, "Loop", " body")
        start = control_flow.LoopStart(outputs=len(given))
        builder.add(id, start, given, path, (site.scope.shown(str(each.name)) for each in body.input))
        first = len(builder.nodes)
        results = self._body(site, body, "body", path, id)
        start.body, start.carried = builder.nodes[first:], results[: 1 + carried]
        own = {id, *(node.id for node in start.body)}
        used = (*(ref for node in start.body for ref in node.inputs), *start.carried)
        captured = dict.fromkeys(ref for ref in used if isinstance(ref, Ref) and ref.node not in own)
        builder.nodes[first - 1] = builder.nodes[first - 1]._replace(inputs=(*given, *captured))
        inputs = [given[0], *_outputs_of(id, range(1, len(given))), *results]
        builder.finish(site, control_flow.Loop, inputs, carried=carried, conditional=given[1] is not None)

    def _scan(self, site: Site, body: GraphProto) -> None:
        builder, attributes, count = self._builder, site.values(), len(site.inputs)
        scanned = attributes.get("num_scan_inputs")
        if not isinstance(scanned, int) or not 1 <= scanned <= count:
            raise BadValue(f"num_scan_inputs is {scanned}, but the node has {counted(count, 'input')}")
        _require_ports("the body", body, count, max(count - scanned, len(site.step.outputs)))
        id, path = builder.fresh(f"{site.id}/start"), _inside(site, "Scan", " body")
        start = control_flow.ScanStart(count - scanned, outputs=count + 1, attributes=attributes)
        builder.add(id, start, site.inputs, path, (site.scope.shown(str(each.name)) for each in body.input))
        results = self._body(site, body, "body", path, id)
        inputs = [*_outputs_of(id, [count, *range(count - scanned)]), *results]
        builder.finish(site, control_flow.Scan, inputs, states=count - scanned)


def _outputs_of(id: str, indices: Iterable[int]) -> Sequence[Ref]:
    return [Ref(id, index) for index in indices]


def _require_ports(what: str, body: GraphProto, inputs: int, outputs: int) -> None:
    if len(body.input) != inputs or len(body.output) < outputs:
        wanted = f"{counted(inputs, 'input')} and {counted(outputs, 'output')}"
        raise BadValue(f"{what} must have {wanted}, but has {len(body.input)} and {len(body.output)}")
