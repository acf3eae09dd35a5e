"""Reductions and running totals."""

from __future__ import annotations

import math
from typing import Annotated, ClassVar

from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.options.option_types import Axes, Axis, Natural
from modelviz.graphlib.ir.ranges import NOT_NEGATIVE, ZERO_TO_ONE, Range, hull
from modelviz.graphlib.ir.routes import Route, Routes, Use, running
from modelviz.graphlib.rules import shapes, windows
from modelviz.graphlib.rules.dtypes import result_dtype
from modelviz.graphlib.rules.windows import Window
from modelviz.graphlib.shapes.tensor import Tensor


class _Reduction(Op):
    family = "reduction"
    dtype_rule = "float"
    has_gradient: ClassVar[bool] = True

    axes: Annotated[Axes | None, "The axes to reduce; by default all."] = None
    keep_axes: Annotated[bool, "Whether they stay, with size 1."] = False

    def infer(self, c: Check, x: Tensor) -> Tensor:
        dims = shapes.reduce(c, x, self.axes, self.keep_axes)
        return c.output(dims, result_dtype(c, x), None if self.has_gradient else ())

    def routes(self, use: Use) -> Routes:
        return use.reduced(use.axes(self.axes), self.keep_axes)


class Sum(_Reduction):
    """The sum. Small integers widen.

    >>> preview(Sum([1]), "u8[batch, 8]")
    u32[batch]
    """

    dtype_rule = "accumulate"
    linear_in = "all"
    saves = "nothing"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return inputs[0].summed(use.shrinkage())


class Product(_Reduction):
    """The product. Small integers widen."""

    dtype_rule = "accumulate"
    saves = "both"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return _range_of_products(inputs[0])


class Mean(_Reduction):
    """The mean."""

    linear_in = "all"
    saves = "nothing"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return inputs[0]


class Logsumexp(_Reduction):
    """`log(sum(exp(x)))`."""

    dtype_rule = "real-float"
    saves = "both"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return inputs[0].plus(Range(0, math.log(use.shrinkage() or math.inf)))


class Variance(_Reduction):
    """The variance."""

    bounds = NOT_NEGATIVE

    ddof: Annotated[int, "Taken off the count that it divides by."] = 0


class StandardDeviation(_Reduction):
    """The standard deviation."""

    saves = "both"
    bounds = NOT_NEGATIVE

    ddof: Annotated[int, "Taken off the count that it divides by."] = 0


class VectorNorm(_Reduction):
    """The length of the vectors that lie along `axes`.

    >>> preview(VectorNorm([-1]), "f32[batch, 8]")
    f32[batch]
    """

    bounds = NOT_NEGATIVE
    saves = "both"

    order: Annotated[float, "Which norm is the length: 2 is the Euclidean one."] = 2.0


class ReduceMax(_Reduction):
    """The largest entry."""

    dtype_rule = "real-number"
    saves = "both"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return inputs[0]


class ReduceMin(_Reduction):
    """The smallest entry."""

    dtype_rule = "real-number"
    saves = "both"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return inputs[0]


class All(_Reduction):
    """Whether no entry is zero."""

    dtype_rule = "truth"
    has_gradient = False
    bounds = ZERO_TO_ONE


class Any(_Reduction):
    """Whether some entry is not zero."""

    dtype_rule = "truth"
    has_gradient = False
    bounds = ZERO_TO_ONE


class _Typical(Op):
    family = "reduction"
    dtype_rule = "real-number"

    axis: Annotated[Axis | None, "The axis to reduce; by default the whole tensor."] = None
    keep_axis: Annotated[bool, "Whether it stays, with size 1."] = False

    def infer(self, c: Check, x: Tensor) -> Tensor:
        dims = shapes.reduce(c, x, None if self.axis is None else [self.axis], self.keep_axis, "axis")
        return c.output(dims, result_dtype(c, x))

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return inputs[0]

    def routes(self, use: Use) -> Routes:
        return use.reduced(use.axes(self.axis), self.keep_axis)


class Median(_Typical):
    """The middle entry. Of two, it is the lower under `torch`, and otherwise their mean."""


class Mode(_Typical):
    """The commonest entry."""


class _Cumulative(Op):
    family = "reduction"
    dtype_rule = "number"

    axis: Annotated[Axis, "The axis to run along."] = 0
    reverse: Annotated[bool, "Whether to start from the end."] = False

    def infer(self, c: Check, x: Tensor) -> Tensor:
        shapes.reduce(c, x, [self.axis], True, "axis")
        return c.output(x.dims, result_dtype(c, x))

    def routes(self, use: Use) -> Routes:
        return Routes(
            [use.kept({at: running(at, use.input()[at], self.reverse) for at in use.axes(self.axis)})]
        )


class CumulativeSum(_Cumulative):
    """The running sum."""

    linear_in = "all"
    saves = "nothing"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return hull([inputs[0], *(inputs[0].summed(use.input()[at]) for at in use.axes(self.axis))])


class CumulativeProduct(_Cumulative):
    """The running product."""

    saves = "both"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return _range_of_products(inputs[0])


class CumulativeMin(_Cumulative):
    """The smallest entry so far."""

    dtype_rule = "real-number"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return inputs[0]


class CumulativeMax(_Cumulative):
    """The largest entry so far."""

    dtype_rule = "real-number"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return inputs[0]


class Diff(Op):
    """The differences between neighbours."""

    family = "reduction"
    dtype_rule = "number"
    linear_in = "all"
    saves = "nothing"

    axis: Annotated[Axis, "The axis to run along."] = -1
    order: Annotated[Natural, "How many times to take the differences."] = 1

    def infer(self, c: Check, x: Tensor) -> Tensor:
        axis = c.axis(x, self.axis)
        dim = LOST if axis is None else windows.slide(c, x.dims[axis], Window(c.size(self.order) + 1), axis)
        return c.output(shapes.replaced(x, axis, dim), result_dtype(c, x))

    def routes(self, use: Use) -> Routes:
        axis = use.axis(self.axis)
        return Routes([use.kept({axis: Route(axis, "window", length=use.number(self.order) + 1)})])


def _range_of_products(x: Range) -> Range:
    largest = 1 if x.magnitude().high <= 1 else math.inf
    return Range(0 if x.low >= 0 else -largest, largest)
