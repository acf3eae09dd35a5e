"""Checks an imported layer by running the rules of the ops that it lowers to."""

from __future__ import annotations

from typing import NamedTuple

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.ir.lowering import Given, Lowering, Operand, Step, steps_of
from modelviz.graphlib.shapes.tensor import Tensor


class _Traced(NamedTuple):
    tensor: Tensor | None
    gradient_slots: frozenset[int] = frozenset()
    """The layer's inputs that a gradient goes on to from this value."""


def infer_lowering(c: Check, lowering: Lowering) -> list[Tensor]:
    """The layer's outputs. Faults, parameters and multiply-adds go to `c`, as those of its own rule would."""
    layer, given, multiply_adds = c.node.op, c.inputs, c.multiply_adds
    results: dict[int, list[_Traced]] = {}

    def value_of(operand: Operand) -> _Traced:
        if isinstance(operand, Given):
            return _Traced(
                given[operand.slot] if operand.slot < len(given) else None, frozenset({operand.slot})
            )
        if isinstance(operand, Step):
            return results[id(operand.op)][operand.output]
        return _Traced(None if operand is None else c.policy.scalar(operand))

    try:
        for step in steps_of(lowering):
            inputs = [value_of(operand) for operand in step.inputs]
            c.node, c.inputs, c.multiply_adds = (
                c.node._replace(op=step.op),
                [each.tensor for each in inputs],
                0,
            )
            returned = step.op.infer(c, *c.inputs)
            multiply_adds += c.multiply_adds
            outputs = (returned,) if isinstance(returned, Tensor) else returned
            results[id(step.op)] = [_Traced(output, _reached(output, inputs)) for output in outputs]
    finally:
        c.node, c.inputs, c.multiply_adds = c.node._replace(op=layer), given, multiply_adds
    present = {slot for slot, x in enumerate(given) if x is not None}
    return [
        (tensor or Tensor())._replace(grad_to=None if slots >= present else tuple(sorted(slots)))
        for tensor, slots in map(value_of, lowering)
    ]


def _reached(output: Tensor, inputs: list[_Traced]) -> frozenset[int]:
    open_inputs = inputs if output.grad_to is None else [inputs[slot] for slot in output.grad_to]
    return frozenset().union(*(each.gradient_slots for each in open_inputs))
