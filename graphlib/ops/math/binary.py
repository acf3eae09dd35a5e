"""Element-wise functions of several inputs, which broadcast as in NumPy."""

from __future__ import annotations

import math
from functools import reduce
from typing import ClassVar

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.ir.ranges import ANY_VALUE, ZERO_TO_ONE, Hazard, Range, hull, spanning
from modelviz.graphlib.ir.routes import Use
from modelviz.graphlib.ops.families import Pointwise
from modelviz.graphlib.ops.math import curves
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.rules.dtypes import result_dtype
from modelviz.graphlib.shapes.tensor import UNRANKED, Tensor


class _Broadcasting(Pointwise):
    family = "arithmetic"
    dtype_rule = "number"
    has_gradient: ClassVar[bool] = True
    sample: ClassVar[tuple[str, ...]] = ("f32[batch, 8]", "f32[8]")

    def _combine(self, c: Check, *inputs: Tensor) -> Tensor:
        dtype = result_dtype(c, *inputs)
        dims = shapes.broadcast(c, *[x.dims for x in inputs])
        for x in inputs[1:]:
            shapes.warn_of_outer_broadcast(c, inputs[0], x)
        return c.output(dims, dtype, None if self.has_gradient else ())


class _Chain(_Broadcasting):
    least_inputs = 2

    def infer(self, c: Check, *inputs: Tensor) -> Tensor:
        return self._combine(c, *inputs)


class _Binary(_Broadcasting):
    def infer(self, c: Check, a: Tensor, b: Tensor) -> Tensor:
        return self._combine(c, a, b)


class _Integral(_Binary):
    dtype_rule = "integer"
    has_gradient = False
    sample = ("i32[batch, 8]", "i32[8]")


class _Logical(_Binary):
    dtype_rule = "truth"
    has_gradient = False
    bounds = ZERO_TO_ONE


class _Ordering(_Logical):
    dtype_rule = "ordering"


class Add(_Chain):
    """The sum of two or more inputs."""

    glyph = "+"
    linear_in = "all"
    saves = "nothing"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return reduce(Range.plus, inputs)


class Subtract(_Chain):
    """The first input less the others."""

    glyph = "−"
    linear_in = "all"
    saves = "nothing"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return reduce(Range.plus, map(Range.negated, inputs[1:]), inputs[0])


class Multiply(_Chain):
    """The product of two or more inputs."""

    glyph = "×"
    linear_in = "each"
    saves = "others"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return reduce(Range.times, inputs)


class Divide(_Binary):
    """`a / b`, as floats."""

    dtype_rule = "float"
    glyph = "÷"
    hazard = Hazard(slot=1, poles=(0,))
    linear_in = "first"
    saves = "others"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return inputs[0].times(inputs[1].reciprocal())


class Atan2(_Binary):
    """The angle of the point (b, a)."""

    dtype_rule = "float"
    bounds = Range(-math.pi, math.pi)


class Pow(_Binary):
    """`a` to the power `b`."""

    def value_range(self, use: Use, *inputs: Range) -> Range:
        base, exponent = inputs
        if exponent.low == exponent.high and exponent.low % 2 == 0:
            base = base.magnitude()
        elif exponent.low == exponent.high > 0 and exponent.low % 2 == 1:
            return spanning(math.copysign(curves.power(abs(end), exponent.low), end) for end in base)
        return spanning(curves.power(a, b) for a in base for b in exponent) if base.low >= 0 else ANY_VALUE


class Remainder(_Binary):
    """What is left of `a / b`. It has the sign of `a` under `nx`, and otherwise that of `b`."""

    dtype_rule = "real-number"
    hazard = Hazard(slot=1, poles=(0,))

    def value_range(self, use: Use, *inputs: Range) -> Range:
        largest = inputs[1].magnitude().high  # its sign is that of `a` in Nx, and that of `b` in PyTorch
        return Range(0 if hull(inputs).low >= 0 else -largest, largest)


class Max(_Binary):
    """The larger of the two. For the largest along an axis, see `reduce_max`."""

    dtype_rule = "real-number"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return Range(*map(max, *inputs))


class Min(_Binary):
    """The smaller of the two. For the smallest along an axis, see `reduce_min`."""

    dtype_rule = "real-number"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return Range(*map(min, *inputs))


class Quotient(_Integral):
    """Integer division. It rounds towards zero under `nx`, and otherwise down."""


class BitwiseAnd(_Integral):
    """The bits set in both."""


class BitwiseOr(_Integral):
    """The bits set in either."""


class BitwiseXor(_Integral):
    """The bits set in just one."""


class LeftShift(_Integral):
    """`a << b`."""


class RightShift(_Integral):
    """`a >> b`."""


class Equal(_Logical):
    """`a == b`."""


class NotEqual(_Logical):
    """`a != b`."""


class LogicalAnd(_Logical):
    """Whether both are not zero."""


class LogicalOr(_Logical):
    """Whether either is not zero."""


class LogicalXor(_Logical):
    """Whether just one is not zero."""


class Greater(_Ordering):
    """`a > b`."""


class Less(_Ordering):
    """`a < b`."""


class GreaterEqual(_Ordering):
    """`a >= b`."""


class LessEqual(_Ordering):
    """`a <= b`."""


class Select(Pointwise):
    """Choose each element from one of two inputs.

    Under `nx` both must broadcast to the predicate's shape, unless that is a scalar. Under `torch`
    all three broadcast together, as in `where`.

    >>> preview(Select(), "u8[batch, 8]", "f32[8]", "f32[]")
    f32[batch, 8]
    """

    family = "arithmetic"
    linear_in = "all"
    saves = "nothing"

    def infer(self, c: Check, predicate: Tensor, on_true: Tensor, on_false: Tensor) -> Tensor:
        result_dtype(c, predicate, rule="predicate")
        dims = predicate.dims
        if c.policy.where_broadcasts_all or predicate.rank == 0 or dims == UNRANKED:
            dims = shapes.broadcast(c, dims, on_true.dims, on_false.dims)
        else:
            for branch, what in (on_true, "on_true"), (on_false, "on_false"):
                dims = shapes.broadcast_to(c, branch.dims, dims, what)
        return c.output(dims, result_dtype(c, on_true, on_false), [on_true, on_false])

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return hull(inputs[1:])
