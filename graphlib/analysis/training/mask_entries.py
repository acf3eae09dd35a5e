"""Works out the first rows and columns of a mask that is made from constants, however it is written."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from math import inf, log, tanh
from typing import Any, Literal, NamedTuple, TypeAlias

from modelviz.graphlib import ops
from modelviz.graphlib.analysis.training.steps import Operand, Step, Steps, Value
from modelviz.graphlib.ops.families import Copying
from modelviz.graphlib.ops.unnamed import Triangular
from modelviz.graphlib.shapes import dtypes

Index: TypeAlias = tuple[int, ...]
Corner: TypeAlias = list[list[float]]

_CORNER = 4
_DEEPEST = 48
_HIDDEN = 30
"""A score that is this far below the best of its row gets no weight from a softmax."""
_MASK_SLOTS = {ops.Softmax: 0, ops.LogSoftmax: 0, ops.Attention: 2, ops.ScaledDotProductAttention: 3}
_MAKE_TRIANGLES = ops.Tril, ops.Triu, ops.Iota, Triangular
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ops.Add: operator.add,
    ops.Subtract: operator.sub,
    ops.Multiply: operator.mul,
    ops.Divide: operator.truediv,
    ops.Negate: operator.neg,
    ops.Abs: abs,
    ops.Log: lambda a: log(a) if a else -inf,
    ops.Tanh: tanh,
    ops.Max: max,
    ops.Min: min,
    ops.LogicalNot: operator.not_,
    ops.LogicalAnd: lambda a, b: bool(a and b),
    ops.LogicalOr: lambda a, b: bool(a or b),
    ops.Select: lambda chosen, a, b: a if chosen else b,
    ops.Equal: operator.eq,
    ops.NotEqual: operator.ne,
    ops.Greater: operator.gt,
    ops.GreaterEqual: operator.ge,
    ops.Less: operator.lt,
    ops.LessEqual: operator.le,
    ops.StopGrad: float,
}
_NEUTRAL: dict[type, float] = {ops.LogicalAnd: True, ops.LogicalOr: False}
"""What a padding mask holds at a real token, going by how it is joined to another mask."""


class _Unknown(Exception):
    """The entry depends on the data."""


class Reading(NamedTuple):
    """What a mask does, for a query and a key."""

    sense: Literal["causal", "reversed", "ahead", "weak"]
    """`ahead` shows the next position too, and `weak` marks the future without hiding it."""
    mask: Value
    is_over_queries: bool = False


class Masks:
    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._entries: dict[tuple[Value, Index, float], float] = {}
        has_triangles = any(isinstance(s.op, _MAKE_TRIANGLES) or _is_a_table(s) for s in steps.all)
        masked = steps.all if has_triangles else ()
        self.readings = {step: found for step in masked if (found := self._reading_of(step))}
        """For each step that weighs keys under a triangular mask."""

    def mask_of(self, step: Step) -> Value | None:
        """For a softmax, its scores."""
        return step.input(_MASK_SLOTS[type(step.op)]) if type(step.op) in _MASK_SLOTS else None

    def _reading_of(self, step: Step) -> Reading | None:
        mask = self.mask_of(step)
        if mask is None or (entries := self.corner(mask)) is None:
            return None
        is_a_softmax, rank = bool(step.op.normalizes), len(mask.shape or ())
        is_over_queries = is_a_softmax and mask.positions(step.op.axis) == [rank - 2]
        if is_a_softmax and not is_over_queries and mask.positions(step.op.axis) != [rank - 1]:
            return None
        entries = [list(column) for column in zip(*entries)] if is_over_queries else entries
        is_added = mask.tensor.dtype in dtypes.INEXACT
        best = max(map(max, entries))
        seen = [[entry > best - _HIDDEN if is_added else bool(entry) for entry in row] for row in entries]
        if (cut := _diagonal_of(seen)) is not None:
            return Reading(
                "reversed" if seen[0][-1] else "ahead" if cut > 0 else "causal", mask, is_over_queries
            )
        return Reading("weak", mask) if self._is_weak(step, mask, entries) else None

    def _is_weak(self, step: Step, mask: Value, entries: Corner) -> bool:
        if not step.op.normalizes:
            return (
                {entries[0][-1], entries[-1][0]} == {0, 1}
                and _diagonal_of(entries) is not None
                and not step.op.causal
            )
        others = self.corner(mask, score=0.25) or entries
        is_filled = [[a == b for a, b in zip(*rows)] for rows in zip(entries, others)]
        return is_filled[0][-1] and _diagonal_of(is_filled) is not None and abs(entries[0][-1]) < 1

    def is_triangular(self, value: Value) -> bool:
        return (entries := self.corner(value)) is not None and _diagonal_of(entries) is not None

    def corner(self, value: Value, score: float = 0.5) -> Corner | None:
        """Of the first matrix in `value`, where every score that the data gives is `score`."""
        shape = value.shape or ()
        if len(shape) < 2 or shape[-1] != shape[-2] or shape[-1] < 3:
            return None
        first, steps = (0,) * (len(shape) - 2), range(min(shape[-1], _CORNER))
        try:
            return [[self._entry(value, (*first, i, j), score, 0) for j in steps] for i in steps]
        except _Unknown:
            return None

    def _entry(self, operand: Operand, index: Index, score: float, depth: int) -> float:
        if operand is None or depth > _DEEPEST:
            raise _Unknown
        if not isinstance(operand, Value):
            return operand
        if (key := (operand, index, score)) not in self._entries:
            self._entries[key] = self._work_out(operand, index, score, depth + 1)
        return self._entries[key]

    def _work_out(self, value: Value, index: Index, score: float, depth: int) -> float:
        step, op = value.step, value.step.op
        if isinstance(op, Triangular):
            return op.entries[(index[-1] >= index[-2]) + (index[-1] > index[-2])]
        if isinstance(op, ops.Constant) and step.is_exact:
            return _element(op.value, index)
        if isinstance(op, ops.Iota) and len(axes := value.positions(op.axis)) == 1:
            return index[axes[0]]
        if (
            isinstance(op, ops.Embedding) and not step.is_data
        ):  # a learned bias for each distance hides nothing
            return 0
        is_followed = type(op) in _ARITHMETIC or isinstance(op, Copying | ops.AsType | ops.Tril | ops.Triu)
        if not (is_followed and step.is_exact):
            if isinstance(op, ops.Matmul | ops.Einsum) and step.is_data:
                return score
            raise _Unknown
        given = [
            _NEUTRAL[type(op)]
            if type(op) in _NEUTRAL and _marks_padding(each)
            else self._entry(each, at, score, depth)
            for each, at in self._read_by(value, index)
        ]
        if isinstance(op, ops.Tril | ops.Triu):
            ahead, k = index[-1] - index[-2], op.k if isinstance(op.k, int) else _unknown()
            return given[0] if (ahead <= k if isinstance(op, ops.Tril) else ahead >= k) else 0
        if type(op) not in _ARITHMETIC:
            return (
                _unknown()
                if len(given) != 1
                else bool(given[0])
                if value.tensor.dtype == "bool"
                else given[0]
            )
        try:
            entry: float = _ARITHMETIC[type(op)](*given)
        except (
            TypeError,
            ValueError,
            ZeroDivisionError,
        ):  # another number of inputs, or no number as the result
            raise _Unknown from None
        return entry

    def _read_by(self, value: Value, index: Index) -> list[tuple[Operand, Index]]:
        """The one element of each input that this element is made from. A join reads only one input."""
        routes, step = self._steps.routes_to(value), value.step
        if routes is None:
            raise _Unknown
        if routes.regrouping:
            parts, order = routes.regrouping
            moved = _unravelled(_ravelled(index, value.shape or ()), [parts[at] for at in order])
            flat = _ravelled([moved[order.index(at)] for at in range(len(order))], parts)
            return [(step.values[0], _unravelled(flat, step.values[0].shape or ()))]
        found: list[tuple[Operand, Index]] = []
        for operand, its_routes in zip(step.inputs, routes.inputs):
            shape = operand.shape or () if isinstance(operand, Value) else ()
            if any(route.how not in ("kept", "stretched", "moved") for route in its_routes):
                raise _Unknown
            reads = [r.reads(0 if r.to is None else index[r.to], size) for r, size in zip(its_routes, shape)]
            if all(reads):
                found.append((operand, tuple(each[0] for each in reads)))
        return found


def _unknown() -> Any:
    raise _Unknown


def _marks_padding(operand: Operand) -> bool:
    """Whether the data gives it, with one row or one column for all, so that it can't be a triangle."""
    return isinstance(operand, Value) and operand.is_data and 1 in (operand.shape or ())[-2:]


def _is_a_table(step: Step) -> bool:
    return isinstance(step.op, ops.Constant) and isinstance(step.op.value, list | tuple)


def _element(table: object, index: Index) -> float:
    for at in index:
        if isinstance(table, list | tuple):
            table = table[at] if at < len(table) else None
    return table if isinstance(table, int | float) else _unknown()


def _ravelled(index: Sequence[int], shape: Sequence[int]) -> int:
    flat = 0
    for at, size in zip(index, shape):
        flat = flat * size + at
    return flat


def _unravelled(flat: int, shape: Sequence[int]) -> Index:
    index = []
    for size in reversed(shape):
        flat, at = divmod(flat, size or _unknown())
        index.append(at)
    return tuple(index[::-1])


def _diagonal_of(matrix: Sequence[Sequence[object]]) -> int | None:
    """For a triangle, the last diagonal that holds what its lower left corner does."""
    above, below = matrix[0][-1], matrix[-1][0]
    cells = [(j - i, entry) for i, row in enumerate(matrix) for j, entry in enumerate(row)]
    fitting = (
        k for k in (0, -1, 1) if all(entry == (above if ahead > k else below) for ahead, entry in cells)
    )
    return next(fitting, None) if above != below else None
