"""Finds a causal mask that has the wrong sense, and so shows each position its future."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from math import inf, nan
from typing import Any, NamedTuple

from modelviz.graphlib import ops
from modelviz.graphlib.analysis.training.steps import Operand, Step, Steps, Value
from modelviz.graphlib.analysis.training.warning import Found
from modelviz.graphlib.ir.options.subscript import Span
from modelviz.graphlib.ops.unnamed import Triangular
from modelviz.graphlib.shapes import dtypes


class Triangle(NamedTuple):
    """The entries of a square matrix below its diagonal, on it and above it. NaN stands for data."""

    below: float
    diagonal: float
    above: float


_DATA = Triangle(nan, nan, nan)
_ROWS, _COLUMNS = Triangle(1, 0, 0), Triangle(0, 0, 1)
"""A count along either axis. These say no more than which of the two counts is the larger."""
_HIDDEN = -1e3
"""A score at or below this gets no weight from a softmax."""
_DEEPEST = 24
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ops.Add: lambda a, b: min(a, b, key=lambda n: n != n or n > _HIDDEN) if _hides(a) or _hides(b) else a + b,
    ops.Subtract: lambda a, b: -b if _hides(-b) else a - b,
    ops.Multiply: lambda a, b: 0 if 0 in (a, b) else a * b,
    ops.Divide: lambda a, b: a / b if b else nan,
    ops.Negate: operator.neg,
    ops.Log: lambda a: -inf if a == 0 else 0 if a == 1 else nan,
    ops.LogicalNot: lambda a: nan if a != a else not a,
    ops.LogicalAnd: lambda a, b: a * b if a and b else 0,
    ops.LogicalOr: lambda a, b: 1 if 1 in (a, b) else a + b,
    ops.Select: lambda chosen, a, b: (
        (b if a != a or _hides(a) else nan) if chosen != chosen else a if chosen else b
    ),
}
_COMPARISONS: dict[type, Callable[[float, float], bool]] = {
    ops.Equal: operator.eq,
    ops.NotEqual: operator.ne,
    ops.Greater: operator.gt,
    ops.GreaterEqual: operator.ge,
    ops.Less: operator.lt,
    ops.LessEqual: operator.le,
}
_MASK_SLOTS = {ops.Softmax: 0, ops.Attention: 2, ops.ScaledDotProductAttention: 3}
"""Which input of each op may be masked."""
_KEEP_THE_MATRIX = (ops.Reshape, ops.NewAxis, ops.Squeeze, ops.Broadcast, ops.Tile, ops.StopGrad, ops.Index)


def _hides(number: float) -> bool:
    return number <= _HIDDEN


class _Triangles:
    def __init__(self) -> None:
        self._found: dict[Value, Triangle] = {}

    def of(self, operand: Operand, depth: int = 0) -> Triangle:
        if not isinstance(operand, Value):
            return _DATA if operand is None else Triangle(operand, operand, operand)
        if operand not in self._found:
            self._found[operand] = self._work_out(operand, depth + 1) if depth < _DEEPEST else _DATA
        return self._found[operand]

    def _work_out(self, value: Value, depth: int) -> Triangle:
        step, op, kind = value.step, value.step.op, type(value.step.op)
        if isinstance(op, Triangular):
            return Triangle(*op.entries)
        if isinstance(op, ops.Constant):
            return self.of(op.value if isinstance(op.value, int | float) else None)
        if kind in _COMPARISONS:
            counts = [_count_in(each) for each in step.inputs]
            a, b = counts if all(counts) else [self.of(each, depth) for each in step.inputs]
            compare = _COMPARISONS[kind]
            return Triangle(*(nan if x != x or y != y else compare(x, y) for x, y in zip(a or (), b or ())))
        if kind in _ARITHMETIC and len(step.inputs) == (3 if kind is ops.Select else len(step.inputs[:2])):
            return Triangle(*map(_ARITHMETIC[kind], *(self.of(each, depth) for each in step.inputs)))
        x = step.input(0)
        if x is None or not isinstance(
            op, (ops.Tril, ops.Triu, ops.AsType, ops.Transpose, *_KEEP_THE_MATRIX)
        ):
            return _DATA
        below, diagonal, above = given = self.of(x, depth)
        if isinstance(op, ops.Tril):
            return Triangle(below, diagonal if op.k == 0 else 0, 0) if op.k in (0, -1) else _DATA
        if isinstance(op, ops.Triu):
            return Triangle(0, diagonal if op.k == 0 else 0, above) if op.k in (0, 1) else _DATA
        if isinstance(op, ops.AsType):
            return Triangle(*(n if n != n else n != 0 for n in given)) if op.dtype == "bool" else given
        if below == diagonal == above:
            return given
        if isinstance(op, ops.Transpose):
            rank = len(x.shape or ())
            order = [*range(rank)][::-1] if op.axes is None else x.positions(op.axes)
            ways = {(rank - 2, rank - 1): given, (rank - 1, rank - 2): Triangle(above, diagonal, below)}
            return ways.get(tuple(order[-2:]), _DATA)  # type: ignore[arg-type]
        if isinstance(op, ops.Index):
            rows, columns = [None, None, *op.entries_for(len(x.shape or ()))][-2:]
            is_a_corner = isinstance(rows, Span) and isinstance(columns, Span) and rows == columns
            return given if is_a_corner else _DATA
        return given if (x.shape or ())[-2:] == (value.shape or ())[-2:] else _DATA


def _count_in(operand: Operand) -> Triangle | None:
    """For `arange(n)` as a row or a column."""
    if not isinstance(operand, Value) or not operand.shape:
        return None
    source = operand
    while (
        isinstance(source.step.op, ops.Reshape | ops.NewAxis | ops.Index | ops.AsType) and source.step.values
    ):
        source = source.step.values[0]
    long = [at - len(operand.shape) for at, size in enumerate(operand.shape) if size != 1]
    if (
        not isinstance(source.step.op, ops.Iota)
        or len(long) != 1
        or source.shape != (operand.shape[long[0]],)
    ):
        return None
    return {-2: _ROWS, -1: _COLUMNS}.get(long[0])


def _sense(step: Step, triangles: _Triangles) -> tuple[str, Value] | None:
    """For a step that weighs keys under a triangular mask: "causal", "reversed" or "weak", and the masked value."""
    op = step.op
    mask = step.input(_MASK_SLOTS[type(op)])
    if mask is None or len(mask.shape or ()) < 2 or len(set((mask.shape or ())[-2:])) != 1:
        return None
    past, _, future = triangles.of(mask)
    if isinstance(op, ops.Softmax):
        along, rank = mask.positions(op.axis), len(mask.shape or ())
        if along not in ([rank - 1], [rank - 2]):
            return None
        past, future = (past, future) if along == [rank - 1] else (future, past)
        is_weak = past != past and abs(future) < 1
    elif mask.tensor.dtype not in dtypes.INEXACT:
        past, future, is_weak = (-inf if past == 0 else 0), (-inf if future == 0 else 0), False
    else:
        is_weak = {past, future} == {0, 1} and not op.causal
    if _hides(past) != _hides(future):
        return "reversed" if _hides(past) else "causal", mask
    return ("weak", mask) if is_weak else None


def faults_of_masks(steps: Steps) -> Iterator[Found]:
    triangles = _Triangles()
    senses = {
        step: found
        for step in steps.all
        if type(step.op) in _MASK_SLOTS and (found := _sense(step, triangles))
    }
    runs_both_ways = any(sense == "causal" for sense, _ in senses.values())
    for step, (sense, mask) in senses.items():
        if sense == "weak" or (sense == "reversed" and not runs_both_ways):
            yield _found(step, sense, mask, triangles)


def _found(step: Step, sense: str, mask: Value, triangles: _Triangles) -> Found:
    harm = "so the model can read the tokens that it is to predict"
    by_hand = isinstance(step.op, ops.Softmax)
    while by_hand and (inner := [x for x in mask.step.values if x.is_data and _is_masked(triangles.of(x))]):
        mask = inner[0]
    node = mask.step.node if by_hand else step.node
    while not by_hand and mask.step.node is step.node and mask.step.values:
        mask = min(mask.step.values, key=lambda value: not _is_masked(triangles.of(value)))
    if sense == "reversed":
        message = f"this mask hides each position's past and shows its future, {harm}"
        help = "invert the mask, or swap triu and tril where it is made"
    elif by_hand:
        message = f"the masked scores are set to a number near 0, which hides nothing from a softmax, {harm}"
        help = "fill them with -inf"
    else:
        message = f"a mask of floats is added to the scores, so these 0s and 1s hide nothing, {harm}"
        help = "make it a mask of booleans, or put -inf where a position must be hidden"
    origin = _maker(mask, triangles).node
    return Found(
        "leaks-future", node, message, help, None, origin, "the mask is made here", (origin.id, step.node.id)
    )


def _is_masked(triangle: Triangle) -> bool:
    return str(triangle.below) != str(triangle.above)


def _maker(mask: Value, triangles: _Triangles) -> Step:
    """The step that first made a triangle."""
    while earlier := [value for value in mask.step.values if _is_masked(triangles.of(value))]:
        mask = earlier[0]
    return mask.step
