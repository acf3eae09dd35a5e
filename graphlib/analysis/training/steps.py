"""A checked model as one list of our own ops, with a number for each size. The analyses read this."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from itertools import count
from math import isqrt
from typing import Any, TypeAlias

from modelviz.graphlib.engine.check import Check, Run
from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.engine.propagate import Engine
from modelviz.graphlib.ir import lowering
from modelviz.graphlib.ir.model import Node
from modelviz.graphlib.ir.op import Op, routes_of
from modelviz.graphlib.ir.registry import OPS
from modelviz.graphlib.ir.report import ModelOutput, NodeReport, Result
from modelviz.graphlib.ir.routes import Routes, Shape, Use
from modelviz.graphlib.ops import Activation
from modelviz.graphlib.ops.families import Pointwise
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.solver import Multiple
from modelviz.graphlib.shapes.tensor import REST, Tensor


class Value:
    """One output of a step."""

    __slots__ = ("tensor", "shape", "step", "index", "is_data")

    def __init__(self, tensor: Tensor, shape: tuple[int, ...] | None, step: Step, index: int) -> None:
        self.tensor = tensor
        self.shape = shape
        """None for an unknown rank. An unknown size is 0."""
        self.step = step
        self.index = index
        self.is_data: bool = step.is_data

    def position(self, axis: object) -> int | None:
        """Where an op's `axis` option points, whether it is a name or a number."""
        names = [dim.name for dim in self.tensor.dims] if isinstance(axis, str) else []
        if axis in names:
            return names.index(str(axis))
        rank = len(self.shape or ())
        return axis % rank if isinstance(axis, int) and -rank <= axis < rank else None

    def positions(self, axes: object) -> list[int]:
        """The same for an option that is one axis, several, or None for all."""
        if axes is None:
            return list(range(len(self.shape or ())))
        found = map(self.position, axes if isinstance(axes, list | tuple | range) else [axes])
        return [at for at in found if at is not None]


Operand: TypeAlias = Value | int | float | None
_SCALARS = int, float
_ROUTES_KEPT = 256


class Step:
    """One use of one of our ops. A node has one step, or as many as it lowers to."""

    __slots__ = ("op", "node", "inputs", "values", "outputs", "is_data", "is_exact", "sizes_read_from")

    def __init__(self, op: Op, node: Node, inputs: Sequence[Operand]) -> None:
        self.op: Any = op
        self.node = node
        self.inputs = inputs
        self.values: list[Value] = []
        """Those of its inputs that are tensors."""
        self.outputs: list[Value] = []
        self.is_data: bool = isinstance(op, Source)
        """It depends on the model's inputs, and not only on weights and constants."""
        self.is_exact = True
        """False for a step of a lowering that gives the right shapes and axes, but other values."""
        self.sizes_read_from: Sequence[frozenset[int] | None] = ()
        for each in inputs:
            if isinstance(each, Value):
                self.values.append(each)
                self.is_data |= each.is_data

    @property
    def keeps_the_axes(self) -> bool:
        """It works on each element of its one tensor, as most steps do. Then nobody need ask for its routes."""
        return type(self.op).routes is Pointwise.routes and len(self.values) == len(self.outputs) == 1

    def input(self, slot: int) -> Value | None:
        given = self.inputs[slot] if slot < len(self.inputs) else None
        return given if isinstance(given, Value) else None


class _Quiet(Check):
    """Gives the templates inside a lowered layer. The engine has already reported any fault there."""

    __slots__ = ()

    def report(self, *fault: Any, **evidence: Any) -> None:
        pass


class _Numbers(dict[str, int]):
    """A number for each size name. Each has a prime factor of its own, so that no two sizes agree by chance."""

    def __init__(self, given: Mapping[str, int], multiples: Mapping[str, Multiple]) -> None:
        super().__init__(given)
        self._multiples = multiples
        self._primes = (n for n in count(1009) if all(n % factor for factor in range(2, isqrt(n) + 1)))

    def __missing__(self, name: str) -> int:
        modulus, remainder = self._multiples.get(name, Multiple())
        self[name] = modulus * next(self._primes) + remainder
        return self[name]


def _gives_the_whole(step: lowering.Step, lowered: lowering.Lowering) -> bool:
    for at, each in enumerate(lowered):
        if not (isinstance(each, lowering.Step) and each.op is step.op and each.output == at):
            return False
    return True


@cache
def _activation(name: str) -> Op:
    cls: type[Op] = OPS[name]
    return cls.made_of({})


class Steps:
    def __init__(self, engine: Engine, outputs: Sequence[ModelOutput]) -> None:
        self.model, self.nodes = engine.model, engine.nodes
        self.channels = engine.run.channels
        self.all: list[Step] = []
        """In order. Copies of a repeated layer that got the same templates share the first one's steps."""
        self.numbers = _Numbers(self.model.trial_sizes, engine.run.facts.multiples)
        self._known: dict[str, int] = {}
        self._run = Run(self.model, engine.run.names)
        self._lowerings = engine.run.lowerings
        self._values: dict[str, Sequence[Value]] = {}
        self._routes: dict[Op, tuple[Use, Routes | None]] = {}
        """For each op's latest use."""
        self._latest: tuple[Value | None, Routes | None] = None, None
        copies: dict[str | None, tuple[Result, Sequence[Value]]] = {}
        for id, entry in engine.nodes.items():
            twin = entry.node.twin
            before = copies.get(twin) if twin else None
            if before is None or before[0] is not entry.result:
                before = copies[twin] = entry.result, self._add_node(entry)
            self._values[id] = before[1]
        self.outputs = [self._values[output.node][output.output] for output in outputs]
        self.output_nodes = [output.node for output in outputs]

    @cached_property
    def readers(self) -> dict[Value, list[Step]]:
        readers: dict[Value, list[Step]] = {}
        for step in self.all:
            for value in dict.fromkeys(step.values):
                readers.setdefault(value, []).append(step)
        return readers

    @cached_property
    def alive(self) -> set[Value]:
        """The values that an output depends on."""
        alive = set(self.outputs)
        for step in reversed(self.all):
            if not alive.isdisjoint(step.outputs):
                alive.update(step.values)
        return alive

    def use_of(self, output: Value) -> Use | None:
        """None if a rank is unknown."""
        step = output.step
        if output.shape is None:
            return None
        shapes: list[Shape | None] = []
        for each in step.inputs:
            if not isinstance(each, Value):
                shapes.append(None if each is None else ())
            elif each.shape is None:
                return None
            else:
                shapes.append(each.shape)
        names = tuple([dim.name for dim in step.values[0].tensor.dims]) if step.values else ()
        return Use(tuple(shapes), output.shape, output.index, self.channels, False, names, self.numbers)

    def routes_to(self, output: Value) -> Routes | None:
        """The domains ask in turn about one value, and equal layers mostly get equal shapes."""
        if output is not self._latest[0]:
            op, use = output.step.op, self.use_of(output)
            known = self._routes.get(op)
            if use and (known is None or known[0] != use):
                if len(self._routes) > _ROUTES_KEPT:
                    self._routes.clear()
                known = self._routes[op] = use, routes_of(op, use)
            self._latest = output, known[1] if use and known else None
        return self._latest[1]

    def close(self) -> None:
        """A step and its outputs hold each other. Parted, they go without the cycle collector."""
        for step in self.all:
            step.outputs.clear()

    def _add_node(self, entry: NodeReport) -> Sequence[Value]:
        node, results = entry.node, entry.result.outputs
        inputs: list[Operand] = [None] * len(node.inputs)
        if len(entry.edges) < len(inputs):
            inputs = [each if isinstance(each, _SCALARS) else None for each in node.inputs]
        for source, output, slot in entry.edges:
            inputs[slot] = self._values[source][output]
        lowered = None
        if node.id in self._lowerings:
            lowered = self._lowerings[node.id]
        elif not self.model.dialect.is_native and not entry.result.unchecked:
            lowered = node.op.lower(list(map(self._tensor, inputs)))
        if lowered is None or len(lowered) != len(results):
            return self._add(node.op, node, inputs, results)
        return self._add_lowered(node, lowered, inputs, results)

    def _add_lowered(
        self, node: Node, lowered: lowering.Lowering, inputs: Sequence[Operand], results: Sequence[Tensor]
    ) -> Sequence[Value]:
        made: dict[int, Sequence[Value]] = {}

        def value_of(operand: lowering.Operand) -> Operand:
            if isinstance(operand, lowering.Given):
                return inputs[operand.slot] if operand.slot < len(inputs) else None
            if isinstance(operand, lowering.Step):
                outputs = made[id(operand.op)]
                return outputs[operand.output] if operand.output < len(outputs) else None
            return operand

        for step in lowering.steps_of(lowered):
            operands = list(map(value_of, step.inputs))
            tensors = results if _gives_the_whole(step, lowered) else self._inferred(step.op, node, operands)
            made[id(step.op)] = self._add(step.op, node, operands, tensors)
            self.all[-1].sizes_read_from, self.all[-1].is_exact = step.sizes_read_from, step.exact
        outputs = [value for value in map(value_of, lowered) if isinstance(value, Value)]
        return outputs if len(outputs) == len(results) else self._add(node.op, node, inputs, results)

    def _add(self, op: Op, node: Node, inputs: Sequence[Operand], tensors: Sequence[Tensor]) -> list[Value]:
        """An `activation` option becomes a step of its own."""
        name = vars(op).get("activation") if op.family == "weights" or type(op) is Activation else None
        activation = _activation(name) if name in OPS else None
        step = Step(activation if activation and type(op) is Activation else op, node, inputs)
        for at, x in enumerate(tensors):
            step.outputs.append(Value(x, self._shape(x), step, at))
        self.all.append(step)
        if activation and step.op is op:
            return self._add(activation, node, step.outputs, tensors)
        return step.outputs

    def _tensor(self, operand: Operand) -> Tensor | None:
        if isinstance(operand, Value):
            return operand.tensor
        return None if operand is None else self._run.policy.scalar(operand)

    def _inferred(self, op: Op, node: Node, inputs: Sequence[Operand]) -> Sequence[Tensor]:
        tensors = list(map(self._tensor, inputs))
        try:
            returned = op.infer(_Quiet(self._run, node._replace(op=op), tensors), *tensors)
        except lowering.NoRule:
            return [Tensor()]
        return [returned] if isinstance(returned, Tensor) else list(returned)

    def _shape(self, x: Tensor) -> tuple[int, ...] | None:
        shape = []
        for dim in x.dims:
            if isinstance(size := dim.size, int):
                shape.append(size)
            elif dim is REST:
                return None
            else:
                if size.key not in self._known:
                    self._known[size.key] = max(sizes.value_at(size, self.numbers) or 0, 0)
                shape.append(self._known[size.key])
        return tuple(shape)
