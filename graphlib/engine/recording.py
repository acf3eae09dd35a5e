"""Lets an imported layer's rule hand its work to our ops, so that the rule is also the layer's lowering."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from modelviz.graphlib.engine.check import Check, Run
from modelviz.graphlib.ir.lowering import Given, Lowering, Step
from modelviz.graphlib.ir.model import Node
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.shapes.tensor import Tensor


class _Source(NamedTuple):
    tensor: Tensor
    """Kept, so that no other tensor gets its id."""
    operand: Given | Step
    gradient_slots: frozenset[int]
    """The layer's inputs that a gradient goes on to from this tensor."""


class RecordingCheck(Check):
    """A `Check` that notes which op gave each tensor. A rule that makes a tensor by hand has no lowering."""

    def __init__(self, run: Run, node: Node, inputs: Sequence[Tensor]) -> None:
        self.given = [x._replace() for x in inputs]  # copies, as one object may stand for two values
        super().__init__(run, node, self.given)
        self.exact = True
        """A rule clears this when our ops give the right shapes, but would compute other numbers."""
        self._sources = {id(x): _Source(x, Given(at), frozenset({at})) for at, x in enumerate(self.given)}

    def apply(self, op: Op, *inputs: Tensor | float | None) -> Tensor:
        """Check `op` on `inputs`, and give its first output."""
        return self.apply_all(op, *inputs)[0]

    def apply_all(self, op: Op, *inputs: Tensor | float | None) -> list[Tensor]:
        layer, work = self.node.op, self.multiply_adds
        self.node, self.multiply_adds = self.node._replace(op=op), 0
        self.inputs = [self.policy.scalar(x) if isinstance(x, int | float) else x for x in inputs]
        returned = op.infer(self, *self.inputs)
        self.node, self.inputs = self.node._replace(op=layer), self.given
        self.multiply_adds += work
        operands = tuple(self._operand(x) if isinstance(x, Tensor) else x for x in inputs)
        outputs = [y._replace() for y in ((returned,) if isinstance(returned, Tensor) else returned)]
        for index, y in enumerate(outputs):
            reached = inputs if y.grad_to is None else [inputs[slot] for slot in y.grad_to]
            slots = frozenset().union(*(self._gradient_slots(x) for x in reached if isinstance(x, Tensor)))
            self._sources[id(y)] = _Source(y, Step(op, operands, index), slots)
        return outputs

    def lowering(self, outputs: Sequence[Tensor]) -> Lowering | None:
        """The steps that gave `outputs`, if they say exactly what the layer does."""
        steps = [self._operand(y) for y in outputs]
        return steps if self.exact and not self.size_guessed and not self.unchecked else None

    def as_output(self, y: Tensor, also_reached: Sequence[int] = ()) -> Tensor:
        """`y` as an output of the whole layer, whose gradient goes to the layer's own inputs."""
        slots = self._gradient_slots(y).union(also_reached)
        return y._replace(grad_to=None if len(slots) == len(self.given) else tuple(sorted(slots)), weak=False)

    def _operand(self, x: Tensor) -> Given | Step:
        if id(x) in self._sources:
            return self._sources[id(x)].operand
        self.exact = False
        return Given()

    def _gradient_slots(self, x: Tensor) -> frozenset[int]:
        if id(x) in self._sources:
            return self._sources[id(x)].gradient_slots
        return frozenset() if x.grad_to == () else frozenset(range(len(self.given)))
