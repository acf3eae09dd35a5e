"""Layers that libraries write out by hand, and that a person would write as one op.

They are known by what they compute. The range that ops give for a range of one number is their value there.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from modelviz.graphlib import ops
from modelviz.graphlib.ir.lowering import Given, Lowering, Operand, Step, chain, is_exact, steps_of
from modelviz.graphlib.ir.op import Op, range_of
from modelviz.graphlib.ir.ranges import Range
from modelviz.graphlib.ir.report import NodeReport
from modelviz.graphlib.ir.routes import Use
from modelviz.graphlib.ops.families import Pointwise

_TRIALS = -30.0, -2.5, -0.7, 0.001, 0.4, 1.9, 30.0
_WEIGHT = 0.75


def _gelu(x: float) -> float:
    return x * (1 + math.erf(x / math.sqrt(2))) / 2


def _tanh_gelu(x: float) -> float:
    return x * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def _quick_gelu(x: float) -> float:
    return x / (1 + math.exp(-1.702 * x))


def as_one_op(entry: NodeReport, lowered: Lowering | None) -> Lowering | None:
    steps = steps_of(lowered or ())
    if (
        lowered is None
        or len(entry.node.inputs) != 1
        or len(lowered) != 1
        or len(steps) < 2
        or not is_exact(lowered)
    ):
        return None
    if entry.node.op.kind.lower().endswith(("stochasticdepth", "droppath")):
        return _drop_path(steps)
    others = [step.op for step in steps if not isinstance(step.op, Pointwise)]
    candidates: list[tuple[Op, Callable[[float], float]]] = []
    if not others:
        candidates = [(ops.Gelu(), _gelu), (ops.Gelu(True), _tanh_gelu), (ops.QuickGelu(), _quick_gelu)]
    elif _is_a_mean_and_a_scale(others):
        added = (each for step in steps if isinstance(step.op, ops.Add) for each in step.inputs)
        epsilon = next((each for each in added if isinstance(each, float) and each < 1), 0.0)
        candidates = [_rms_norm(epsilon, shift) for shift in (0.0, 1.0)]
    for op, function in candidates:
        if all(math.isclose(_value(steps, x), function(x), rel_tol=1e-6, abs_tol=1e-9) for x in _TRIALS):
            return chain(op)
    return None


def _drop_path(steps: Sequence[Step]) -> Lowering | None:
    """It draws one number for each sample, and divides by the share that it keeps."""
    noises = [step.op.shape or () for step in steps if isinstance(step.op, ops.RandomUniform)]
    kept = [each for step in steps if isinstance(step.op, ops.Divide) for each in step.inputs[1:]]
    if len(noises) != 1 or set(noises[0][1:]) - {1} or len(kept) != 1 or not isinstance(kept[0], float):
        return None
    return chain(ops.DropPath(round(1 - kept[0], 12)))


def _is_a_mean_and_a_scale(others: Sequence[Op]) -> bool:
    means = [op for op in others if isinstance(op, ops.Mean) and op.axes == (-1,) and op.keep_axes]
    scales = [op for op in others if isinstance(op, ops.Param) and len(op.shape) == 1]
    return (len(means), len(scales), len(others)) == (1, 1, 2)


def _rms_norm(epsilon: float, shift: float) -> tuple[Op, Callable[[float], float]]:
    return ops.RmsNorm(
        epsilon=epsilon, shift=shift
    ), lambda x: x / math.sqrt(x * x + epsilon) * (_WEIGHT + shift)


def _value(steps: Sequence[Step], x: float) -> float:
    """What `steps` give where every element of the input is `x`. NaN if that can't be told."""
    ranges: dict[int, Range] = {}

    def range_at(operand: Operand) -> Range:
        if isinstance(operand, Step):
            return ranges[id(operand.op)]
        number = x if isinstance(operand, Given) else operand or 0
        return Range(number, number)

    for step in steps:
        found = range_of(step.op, Use([()] * len(step.inputs), ()), list(map(range_at, step.inputs)))
        ranges[id(step.op)] = Range(_WEIGHT, _WEIGHT) if isinstance(step.op, ops.Param) else found
    low, high = ranges[id(steps[-1].op)]
    return low if low == high else math.nan
