"""Says each node of a report in our own ops, or else as a `custom` layer with its templates.

A lowering is used only if it is exact, and if checking it, as the model file will be checked,
gives the node's outputs and parameters.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from modelviz.graphlib import ops
from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.engine.arriving import with_sizes
from modelviz.graphlib.engine.check import Check, Run
from modelviz.graphlib.engine.inputs import Source, size_names
from modelviz.graphlib.engine.lowered import lowering_of
from modelviz.graphlib.export.model_file.known_layers import as_one_op
from modelviz.graphlib.export.model_file.spelling import read_back
from modelviz.graphlib.ir.dialect import Dialect
from modelviz.graphlib.ir.lowering import Given, Lowering, Operand, Step, is_exact, steps_of
from modelviz.graphlib.ir.model import Model, Node, Ref
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.registry import OPS
from modelviz.graphlib.ir.report import Edge, NodeReport, Param, Report
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.parse_size import Formula
from modelviz.graphlib.shapes.parse_template import Pattern
from modelviz.graphlib.shapes.policies import POLICIES
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import REST, Dim, Tensor


@dataclass(eq=False, repr=False)
class FlatLayer:
    """One layer of the file, before any are folded into blocks."""

    op: Op
    inputs: list[Argument]
    outputs: Sequence[Tensor]
    node: Node
    """What it comes from."""
    ports: Sequence[str] = ()
    params: Sequence[Param] = ()
    is_main: bool = True
    """Of the lines that come from one node, it is the one that gets the node's name."""
    name: str | None = None
    """That of the model's attribute, for a constant whose values the file lacks."""
    is_stored: bool = False
    """It is an array of the imported file, or made of nothing else. The layer that uses it counts it."""
    is_lost: bool = False
    """It is a constant that stands for a computation which our ops can't say."""
    shares: FlatLayer | None = None
    keys: dict[str, Any] = field(default_factory=dict)
    """Its `trainable`, `label` and the like."""


class Port(NamedTuple):
    line: FlatLayer
    output: int = 0

    @property
    def tensor(self) -> Tensor:
        return self.line.outputs[self.output]


Argument: TypeAlias = Port | int | float | Formula | None


class Flat(NamedTuple):
    settings: Model
    """The file's framework, channels and dtype."""
    lines: list[FlatLayer]
    outputs: list[tuple[str, Port]]


class _Misfit(Exception):
    """A lowering doesn't do what its node does."""


def flatten(report: Report) -> Flat:
    flattener = _Flattener(report)
    for entry in report.nodes.values():
        flattener.add(entry)
    for line in flattener.lines:
        if line.is_stored and isinstance(line.op, ops.Param) and line not in flattener.counted:
            _freeze(line)
    outputs = [(each.name, flattener.ports[each.node][each.output]) for each in report.outputs]
    return Flat(flattener.run.model, flattener.lines, outputs)


def _settings(report: Report) -> Model:
    model = report.model
    if model.dialect.is_native:
        return model._replace(nodes=())
    weights: dict[str, int] = {}
    for param in (param for entry in report.nodes.values() for param in entry.result.params):
        if param.trainable and param.dtype and isinstance(param.scalars, int):
            weights[param.dtype] = weights.get(param.dtype, 0) + param.scalars
    policy = POLICIES["keras" if model.dialect.policy.name == "keras" else "torch"]
    dtype = max(weights, key=weights.__getitem__, default="f32")
    channels = model.channels or model.dialect.policy.channels
    return Model(model.name, dialect=Dialect(policy), channels=channels, param_dtype=dtype)


class _Trial(Check):
    def error(self, *_: Any, **__: Any) -> None:
        raise _Misfit

    def warn(self, *_: Any, **__: Any) -> None:
        """The file's own check will warn again."""


class _Flattener:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._declared = size_names(report.model)
        templates = (node.op.template for node in report.model.nodes if isinstance(node.op, Source))
        names = {
            name for x in templates for dim in x.dims for name in sizes.names_in(dim.size) if name[0] != "?"
        }
        self.run = Run(_settings(report), {name: sizes.symbol(name) for name in names})
        self.lines: list[FlatLayer] = []
        self.ports: dict[str, Sequence[Port]] = {}
        self._fixed: dict[str, bool] = {}
        """The nodes that neither data nor weights reach, and whether the file loses their values."""
        self.counted: set[FlatLayer] = set()
        self._holders: dict[Hashable, FlatLayer] = {}
        """For each of the imported model's arrays, the line that counts it."""
        self._lowerings = {id: lowering_of(report, entry) for id, entry in report.nodes.items()}
        self._used = {(each.node, each.output) for each in report.outputs}
        for id, entry in reversed([*report.nodes.items()]):
            lowered = self._lowerings[id]
            needed = lowered and [
                each for at, each in enumerate(lowered) if at == 0 or (id, at) in self._used
            ]
            self._used.update((edge.source, edge.output) for edge in _edges_read(entry, needed))

    def add(self, entry: NodeReport) -> None:
        node, results = entry.node, entry.result.outputs
        given: list[Argument] = [None if isinstance(each, Ref) else each for each in node.inputs]
        for source, output, slot in entry.edges:
            given[slot] = self.ports[source][output]
        if isinstance(node.op, Source):
            lines = [FlatLayer(node.op, [], [self._sayable(results[0])], node)]
            ports = [Port(lines[0])]
        elif self._report.model.dialect.is_native:
            lines = [self._native(entry, given)]
            ports = [Port(lines[0], output) for output in range(len(results))]
        else:
            lines, ports = self._imported(entry, given)
        self.lines += lines
        self.ports[node.id] = ports

    def _native(self, entry: NodeReport, given: list[Argument]) -> FlatLayer:
        node = entry.node
        options = {key: with_sizes(value, self._declared) for key, value in vars(node.op).items()}
        result = entry.result
        line = FlatLayer(
            node.op.with_options(options), given, result.outputs, node, result.ports, result.params
        )
        line.keys.update(trainable=node.trainable, allow=tuple(sorted(node.allow)))
        line.keys.update(label=node.label, description=node.description)
        holder = node.shares or node.id  # the first to use the weights counts them, whichever declared them
        line.shares = self._holders.get(holder) if line.params else None
        self._holders.setdefault(holder, line)
        return line

    def _imported(self, entry: NodeReport, given: list[Argument]) -> tuple[list[FlatLayer], list[Port]]:
        lowered = self._lowerings[entry.node.id]
        known = as_one_op(entry, lowered)
        lowered = lowered and self._if_exact(entry, lowered)
        sources = {edge.source for edge in _edges_read(entry, lowered)}
        x = entry.result.outputs[0]
        is_fixed = self._is_fixed(entry, lowered, sources)
        # A mask or a table that no data reaches is one constant, unless our ops can say how it is made.
        fallback = [Step(_constant_like(x), ())] if is_fixed and x.dtype and x.rank is not None else None
        is_blank = fallback and x.value is None and any(self._fixed[source] for source in sources)
        for lowering in known, None if is_blank else lowered, fallback:
            if lowering is None or len(lowering) != len(entry.result.outputs):
                continue
            facts = self.run.facts.copy()
            try:
                lines, ports = self._lowered(entry, given, lowering)
            except (_Misfit, BadValue):
                self.run.facts = facts
                continue
            if is_fixed and not any(line.params for line in lines):
                self._fixed[entry.node.id] = lowering is fallback and x.value is None
            for line in lines:
                line.is_lost = lowering is fallback
            return lines, ports
        return self._custom(entry, given)

    def _is_fixed(self, entry: NodeReport, lowered: Lowering | None, sources: set[str]) -> bool:
        """Whether neither data, weights nor chance reach the node."""
        if entry.result.params or entry.result.unchecked:
            return False
        is_random = any(step.op.kind.startswith("random") for step in steps_of(lowered or ()))
        return entry.result.outputs[0].value is not None or (sources <= self._fixed.keys() and not is_random)

    def _if_exact(self, entry: NodeReport, lowering: Lowering) -> Lowering | None:
        """An output that nothing uses needn't be exact, as with the weights that attention gives beside its result."""
        inexact = [at for at, each in enumerate(lowering) if not is_exact([each])]
        if any(at == 0 or (entry.node.id, at) in self._used for at in inexact):
            return None
        return [lowering[0] if at in inexact else each for at, each in enumerate(lowering)]

    def _lowered(
        self, entry: NodeReport, given: list[Argument], lowering: Lowering
    ) -> tuple[list[FlatLayer], list[Port]]:
        made: dict[int, FlatLayer] = {}

        def argument(operand: Operand) -> Argument:
            if isinstance(operand, Given):
                return given[operand.slot] if operand.slot < len(given) else None
            return Port(made[id(operand.op)], operand.output) if isinstance(operand, Step) else operand

        for step in steps_of(lowering):
            made[id(step.op)] = self._line(step.op, [*map(argument, step.inputs)], entry.node)
            made[id(step.op)].name = step.op.name
        lines, ports = [*made.values()], []
        for at, (operand, wanted) in enumerate(zip(lowering, entry.result.outputs)):
            port = argument(operand)
            if at and (entry.node.id, at) not in self._used:
                wanted = Tensor()
            if not isinstance(port, Port) or not self._fits(port.tensor, wanted):
                raise _Misfit
            if wanted.dtype not in (None, port.tensor.dtype):
                lines.append(self._line(ops.AsType.made_of({"dtype": wanted.dtype}), [port], entry.node))
                port = Port(lines[-1])
            ports.append(port)
        self._settle_weights(entry, lines)
        main = max(reversed(lines), key=_importance, default=None)
        for line in lines:
            line.is_main = line is main
        return lines, ports

    def _line(self, op: Op, inputs: list[Argument], node: Node) -> FlatLayer:
        """A layer as the file will have it, checked."""
        cls = ops.Constant if isinstance(op, ops.Constant) else type(op)
        if OPS.get(cls.kind) is not cls or any(each != each for each in inputs):
            raise _Misfit
        while inputs and inputs[-1] is None:
            inputs.pop()
        tensors = [
            each.tensor if isinstance(each, Port) else None if each is None else self.run.policy.scalar(each)  # type: ignore[arg-type]
            for each in inputs
        ]
        op = read_back(cls, vars(op), self.run, tensors)
        c = _Trial(self.run, node._replace(op=op, trainable=True, has_error=False), tensors)
        returned = op.infer(c, *tensors)
        outputs = [returned] if isinstance(returned, Tensor) else returned
        return FlatLayer(
            op, inputs, outputs, node, getattr(returned, "_fields", ()) if len(outputs) > 1 else (), c.params
        )

    def _fits(self, found: Tensor, wanted: Tensor) -> bool:
        if wanted.rank is None or found.rank != wanted.rank:
            return wanted.rank is None
        pairs = zip(found.shape or (), self._sayable(wanted).shape or ())
        return all(b is UNKNOWN or (a is not UNKNOWN and self.run.facts.equate(a, b).equal) for a, b in pairs)

    def _settle_weights(self, entry: NodeReport, lines: list[FlatLayer]) -> None:
        """Freeze and tie the lines' weights as the node's are. They must then count what the node counts."""
        left = sorted(entry.result.params, key=lambda param: not param.trainable)
        if not left and _mark_stored(lines):
            return
        stored = self._stored_in(each for line in lines for each in line.inputs) if left else []
        counted = [line.params[0].scalars for line in stored]
        holders: dict[Hashable, FlatLayer] = {}
        for line in lines:
            learned = [param for param in line.params if param.trainable]
            matches = _take_matches(learned, left)
            first = next(iter(matches), None)
            if first and not first.trainable:
                _freeze(line)
            elif first and first.owner:
                counted += self._tie(line, first, learned)
            else:
                counted += [param.scalars for param in learned]
                holders.update({match.key: line for match in matches if match and match.key is not None})
        if sizes.total(counted) != entry.result.parameters:
            raise _Misfit
        self._holders.update(holders)
        self.counted.update(stored)

    def _tie(self, line: FlatLayer, weight: Param, learned: Sequence[Param]) -> list[Size]:
        """Make `line` share with the holder of `weight`. Gives the sizes of what stays its own, such as a bias."""
        line.shares = self._holders.get(weight.key)
        if not line.shares or not _can_share(line, line.shares):
            raise _Misfit
        shared = {param.name for param in line.shares.params}
        return [param.scalars for param in learned if param.name not in shared]

    def _stored_in(self, arguments: Iterable[Argument]) -> list[FlatLayer]:
        """The stored weights behind `arguments` that no layer has counted yet."""
        found: dict[FlatLayer, None] = {}
        pending = [*arguments]
        while pending:
            if isinstance(port := pending.pop(), Port) and port.line.is_stored and port.line not in found:
                found[port.line] = None
                pending += port.line.inputs
        return [line for line in found if line.params and line not in self.counted]

    def _custom(self, entry: NodeReport, given: list[Argument]) -> tuple[list[FlatLayer], list[Port]]:
        inputs = [each for each in given if isinstance(each, Port)]
        if entry.result.params:  # it counts its weights itself
            inputs = [port for port in inputs if not self._stored_in([port])]
        gives = tuple(map(self._sayable, entry.result.outputs))
        takes = tuple(Pattern(x.dtype, self._sayable(x).dims) for x in (port.tensor for port in inputs))
        options = {"takes": takes or None, "gives": gives, "parameters": self._size(entry.result.parameters)}
        if (
            entry.result.unchecked
            and all(x.dtype is None and x.rank is None for x in gives[:2])
            and len(gives) == 1
        ):
            options["gives"] = None
        line = FlatLayer(
            ops.Custom.made_of(options), [*inputs], gives, entry.node, keys={"label": entry.node.op.kind}
        )
        line.is_stored = not entry.result.params and _is_of_stored(line)
        line.params = [Param("weights", (), None, entry.result.parameters)] if entry.result.parameters else []
        return [line], [Port(line, output) for output in range(len(gives))]

    def _sayable(self, x: Tensor) -> Tensor:
        dims = (dim if dim is REST else Dim(self._size(dim.size), dim.name) for dim in x.dims)
        return Tensor(x.dtype, tuple(dims), optional=x.optional)

    def _size(self, size: Size) -> Size:
        return size if sizes.names_in(size) <= self.run.names.keys() else UNKNOWN


def _edges_read(entry: NodeReport, lowered: Lowering | None) -> Sequence[Edge]:
    """`zeros_like(x)` has an edge from `x`, but its lowering doesn't read that."""
    if lowered is None:
        return entry.edges
    operands = [*lowered, *(each for step in steps_of(lowered) for each in step.inputs)]
    slots = {each.slot for each in operands if isinstance(each, Given)}
    return [edge for edge in entry.edges if edge.slot in slots]


def _constant_like(x: Tensor) -> Op:
    return ops.Constant.made_of({"shape": x.shape, "dtype": x.dtype})


def _freeze(line: FlatLayer) -> None:
    if isinstance(line.op, ops.Param):
        line.op, line.params = _constant_like(line.outputs[0]), ()
    else:
        line.keys["trainable"] = False


def _take_matches(params: Iterable[Param], left: list[Param]) -> list[Param | None]:
    """For each of `params`, removes from `left` the first with as many elements."""
    matches = []
    for param in params:
        at = next((at for at, each in enumerate(left) if each.scalars == param.scalars), None)
        matches.append(None if at is None else left.pop(at))
    return matches


def _importance(line: FlatLayer) -> tuple[bool, ...]:
    return (
        bool(line.params and line.inputs),
        line.op.family not in ("shape", "index", "input"),
        bool(line.params),
    )


def _mark_stored(lines: Sequence[FlatLayer]) -> bool:
    """For the lines of a node that has no weights of its own. True if they are all stored arrays."""
    for line in lines:
        line.is_stored = _is_of_stored(line) or isinstance(line.op, ops.Param | ops.Constant)
    return all(line.is_stored for line in lines)


def _is_of_stored(line: FlatLayer) -> bool:
    ports = [each for each in line.inputs if isinstance(each, Port)]
    return bool(ports) and all(port.line.is_stored for port in ports)


def _can_share(line: FlatLayer, owner: FlatLayer) -> bool:
    kinds, ours, theirs = {line.op.kind, owner.op.kind}, line.params[0].shape, owner.params[0].shape
    return ours == theirs[::-1] if kinds == {"dense", "embedding"} else len(kinds) == 1 and ours == theirs
