"""Checks an imported layer by running the rules of the ops that it lowers to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.ir.described import described
from modelviz.graphlib.ir.lowering import Given, Lowering, Operand, Step, steps_of
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.report import NodeReport, Report
from modelviz.graphlib.shapes.tensor import Tensor


class _Traced(NamedTuple):
    tensor: Tensor | None
    gradient_slots: frozenset[int] = frozenset()
    """The layer's inputs that a gradient goes on to from this value."""


def infer_as(c: Check, op: Op, inputs: Sequence[Tensor | None]) -> Sequence[Tensor]:
    """Run the rule of `op`, which is one step of the layer that `c` checks. Its multiply-adds join the layer's."""
    layer, given, earlier = c.node, c.inputs, c.multiply_adds
    c.node, c.inputs, c.multiply_adds = layer._replace(op=op), inputs, 0
    try:
        returned = op.infer(c, *inputs)
    finally:
        c.node, c.inputs, c.multiply_adds = layer, given, earlier + c.multiply_adds
    return (returned,) if isinstance(returned, Tensor) else returned


def lowering_of(report: Report, entry: NodeReport) -> Lowering | None:
    """What a checked layer does, in our own ops. None for our own, and where ours can't say it."""
    return None if entry.result.unchecked else entry.node.op.lower(arriving_at(report, entry))


def arriving_at(report: Report, entry: NodeReport) -> list[Tensor | None]:
    scalar = report.model.dialect.policy.scalar
    inputs = [scalar(each) if isinstance(each, int | float) else None for each in entry.node.inputs]
    for edge in entry.edges:
        inputs[edge.slot] = report.carried(edge)
    return inputs


def with_lowerings(report: Report) -> Report:
    """`report`, in which each imported op is plain data and still has its lowering. So it can leave the worker."""
    if report.model.dialect.is_native:
        return report
    nodes = dict(report.nodes)
    for id, entry in report.nodes.items():
        if not isinstance(entry.node.op, Source):
            op = described(entry.node.op, lowering_of(report, entry), entry.node.op.hidden_effect())
            nodes[id] = entry._replace(node=entry.node._replace(op=op))
    return report._replace(nodes=nodes)


def infer_lowering(c: Check, lowering: Lowering) -> list[Tensor]:
    """The layer's outputs. Faults, parameters and multiply-adds go to `c`, as those of its own rule would."""
    results: dict[int, list[_Traced]] = {}

    def value_of(operand: Operand) -> _Traced:
        if isinstance(operand, Given):
            given = c.inputs[operand.slot] if operand.slot < len(c.inputs) else None
            return _Traced(given, frozenset({operand.slot}))
        if isinstance(operand, Step):
            return results[id(operand.op)][operand.output]
        return _Traced(None if operand is None else c.policy.scalar(operand))

    for step in steps_of(lowering):
        inputs = [value_of(operand) for operand in step.inputs]
        outputs = infer_as(c, step.op, [each.tensor for each in inputs])
        results[id(step.op)] = [_Traced(output, _reached(output, inputs)) for output in outputs]
    present = {slot for slot, x in enumerate(c.inputs) if x is not None}
    return [
        (tensor or Tensor())._replace(grad_to=None if slots >= present else tuple(sorted(slots)))
        for tensor, slots in map(value_of, lowering)
    ]


def _reached(output: Tensor, inputs: list[_Traced]) -> frozenset[int]:
    open_inputs = inputs if output.grad_to is None else [inputs[slot] for slot in output.grad_to]
    return frozenset().union(*(each.gradient_slots for each in open_inputs))
