"""The domain of ranges: where each value lies, and whether it holds logits, probabilities or their logs."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from modelviz.graphlib import ops
from modelviz.graphlib.analysis.training.steps import Operand, Step, Steps, Value
from modelviz.graphlib.ir.op import range_of
from modelviz.graphlib.ir.ranges import ANY_VALUE, NOT_POSITIVE, ZERO_TO_ONE, Range
from modelviz.graphlib.ops.families import Copying
from modelviz.graphlib.ops.layers.dense import _Affine

Kind: TypeAlias = Literal["logits", "probabilities", "log-probabilities"]
_MEANS = ops.Mean, ops.GlobalAvgPool, ops.AdaptiveAvgPool, ops.AvgPool, ops.Upsample, ops.Resize
_KEEP_THE_VALUES = Copying, ops.AsType, ops.Dropout, ops.Linear, ops.StopGrad
_END_A_SOFTMAX = ops.Divide, ops.Subtract, ops.Reciprocal
_LARGEST_PROBABILITY = 2.01
"""Two probabilities may be added. One that is multiplied by 30 serves as a logit."""


class Fact(NamedTuple):
    range: Range = ANY_VALUE
    kind: Kind | None = None
    """Logits are a layer's results that nothing has bounded on purpose. They may have been through an activation."""
    maker: Step | None = None
    """The step that gave it its kind."""


_UNKNOWN = Fact()


def only_moves(step: Step) -> bool:
    return isinstance(step.op, _KEEP_THE_VALUES) and step.is_exact


def before_moves(value: Value) -> Value:
    while only_moves(value.step) and len(value.step.values) == 1:
        value = value.step.values[0]
    return value


class Values:
    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._facts: dict[Value, Fact] = {}
        self.is_needed = any(step.op.family == "loss" or isinstance(step.op, ops.Log) for step in steps.all)

    def of(self, operand: Operand) -> Fact:
        if isinstance(operand, Value):
            return self._facts.get(operand, _UNKNOWN)
        return _UNKNOWN if operand is None else Fact(Range(operand, operand))

    def visit(self, step: Step) -> None:
        given = list(map(self.of, step.inputs))
        for output in step.outputs:
            use = self._steps.use_of(output) if step.is_exact else None
            bounds = range_of(step.op, use, [each.range for each in given]) if use else ANY_VALUE
            self._facts[output] = self._written_out(step, given) or _fact(step, given, bounds)

    def _written_out(self, step: Step, given: list[Fact]) -> Fact | None:
        """A softmax or its log, in other words: `e / e.sum()`, `x - x.logsumexp()`, and `1 / (1 + exp(-x))`."""
        if not isinstance(step.op, _END_A_SOFTMAX):
            return None
        first, second = step.input(0), step.input(1)
        total = (
            before_moves(second).step if second and isinstance(step.op, ops.Divide | ops.Subtract) else None
        )
        if first and total and total.values and before_moves(total.values[0]) is before_moves(first):
            if isinstance(step.op, ops.Divide) and isinstance(total.op, ops.Sum) and given[0].range.low >= 0:
                return Fact(ZERO_TO_ONE, "probabilities", step)
            if isinstance(step.op, ops.Subtract) and isinstance(total.op, ops.Logsumexp):
                return Fact(NOT_POSITIVE, "log-probabilities", step)
        divisor = second if step.inputs[:1] == [1] and isinstance(step.op, ops.Divide) else None
        divisor = first if isinstance(step.op, ops.Reciprocal) else divisor
        is_one_plus = divisor and isinstance(divisor.step.op, ops.Add) and 1 in divisor.step.inputs
        if divisor and is_one_plus and isinstance(divisor.step.values[0].step.op, ops.Exp):
            return Fact(ZERO_TO_ONE, "probabilities", step)
        return None


def _fact(step: Step, given: list[Fact], bounds: Range) -> Fact:
    op = step.op
    if op.normalizes or isinstance(op, ops.Sigmoid | ops.LogSigmoid):
        kind: Kind | None = op.normalizes or (
            "probabilities" if isinstance(op, ops.Sigmoid) else "log-probabilities"
        )
        return Fact(bounds, kind, step)
    has_weights = isinstance(op, ops.Matmul | ops.Einsum) and not all(each.is_data for each in step.values)
    is_a_matrix = has_weights and any(
        isinstance(before_moves(each).step.op, ops.Param) for each in step.values
    )
    if (
        isinstance(op, _Affine | ops.BatchNorm | ops.LayerNorm)
        or op.family == "weights"
        and step.is_data
        or is_a_matrix
    ):
        return Fact(bounds, "logits", step) if not isinstance(op, ops.Embedding) else Fact(bounds)
    carried = [fact for fact, each in zip(given, step.inputs) if isinstance(each, Value) and each.is_data]
    if not carried or not step.is_exact or len({fact.kind for fact in carried}) > 1:
        return Fact(bounds)
    _, kind, maker = carried[0]
    if isinstance(op, ops.Exp):
        return Fact(bounds, "probabilities", step) if kind == "log-probabilities" else Fact(bounds)
    if isinstance(op, ops.Log):
        return Fact(bounds, "log-probabilities", step) if kind == "probabilities" else Fact(bounds)
    keeps = only_moves(step) or isinstance(op, (*_MEANS, ops.Add, ops.Clip))
    is_scaled = isinstance(op, ops.Multiply | ops.Divide) and len(carried) == 1 and bounds != Range(0, 0)
    if kind == "logits":
        keeps |= is_scaled or op.family in ("activation", "pool") or isinstance(op, ops.Sum | ops.ReduceMax)
    elif kind == "probabilities":
        keeps = (
            (keeps or is_scaled or isinstance(op, ops.Subtract))
            and bounds.low >= 0
            and bounds.high <= _LARGEST_PROBABILITY
        )
    else:
        keeps = (keeps or is_scaled) and bounds.high <= 0
    return Fact(bounds, kind, maker) if keeps and kind else Fact(bounds)
